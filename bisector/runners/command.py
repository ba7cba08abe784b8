"""A plain command, run once for each ID and judged by its exit status as `git bisect run` does."""

import re
from collections.abc import Sequence
from pathlib import Path

from bisector import redaction, text
from bisector.model import READS_TERMINAL, Observation, Outcome
from bisector.recipe import scripts
from bisector.recipe.schema import Test
from bisector.runners import terminal
from bisector.runners.base import Finished, Runner, RunnerCall, with_id
from bisector.runners.summaries import with_its_cases

_SUMMARIES = 1 << 18  # bytes at the end of the output
_CANNOT_EXECUTE, _NOT_FOUND = 126, 127
_SCRIPT = re.compile(r"[\w.+-]+\.(?:py|sh|bash|pl)\b")
_CANNOT_OPEN = re.compile(
    r"can't open (file|perl script)|sh: .*(cannot open|can't open|No such file)", re.I
)
_LOCATION = re.compile(r"^.*?: (?:line )?\d+: ")  # a shell first names the script that it is in
_NO_PROGRAM = re.compile(r"([^\s:/]+): (?:(?:command )?not found|No such file or directory)$")
_NO_LIBRARY = re.compile(r"error while loading shared libraries|symbol lookup error")


class CommandRunner(Runner):
    takes_batches = False
    lists_cheaply = False

    def __init__(self, test: Test, selectors: Sequence[str] = ()) -> None:
        super().__init__(test, selectors)
        long = "\n" in self.script or len(self.script) > 60
        self.unnamed_test = "test" if long or not self.script else redaction.redact(self.script)

    def paths(self, test: str) -> list[str]:
        return [test, *scripts.words(f"{self.script} {test}")]

    def call(self, tests: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        named = (workdir / file for file in scripts.relative_files(self.script, workdir))
        return RunnerCall(terminal.watched(self.script, named), tests, {"BISECTOR_TEST": tests[0]})

    def by_hand(self, test: str, workdir: Path) -> str:
        return with_id(self.script, test) if test != self.unnamed_test else self.script

    def results(self, process: Finished) -> list[Observation]:
        return [with_its_cases(self._by_exit_status(process), text.tail(process.log, _SUMMARIES))]

    def _by_exit_status(self, process: Finished) -> Observation:
        test, exit = process.tests[0], process.exit
        if terminal.was_read(process.log):
            why = "A `read` waits for a person. If it does not, give the command </dev/null."
            return Observation(test, Outcome.NO_RESULT, READS_TERMINAL, why)
        if exit.status == 0:
            return Observation(test, Outcome.PASS, seconds=exit.seconds)
        output = text.explanation(process.log)
        complaint = output.rpartition("\n")[2]
        no_result = {
            _CANNOT_EXECUTE: Outcome.NO_RESULT,
            _NOT_FOUND: Outcome.NO_RESULT if self._lacks_tool(test, complaint) else Outcome.ABSENT,
            **dict.fromkeys(self.settings.skip_codes, Outcome.SKIPPED),
        }
        if self._lacks_its_script(test, complaint):
            no_result[exit.status or 0] = Outcome.ABSENT
        if exit.status in no_result:
            why = f"{exit.signature}\n{output}".strip()
            return Observation(test, no_result[exit.status], detail=why, seconds=exit.seconds)
        return Observation(test, Outcome.FAIL, exit.signature, output, exit.seconds)

    def _lacks_tool(self, test: str, complaint: str) -> bool:
        """The test is there, but a program or a library that it needs is not."""
        if _NO_LIBRARY.search(complaint):
            return True
        if not (missing := _NO_PROGRAM.search(complaint)):
            return False
        is_the_test = Path(test).name in missing[1] or missing[1] in f"{self.script} {test}"
        return not is_the_test

    def _lacks_its_script(self, test: str, complaint: str) -> bool:
        """An interpreter that cannot open its script exits as a failing test does."""
        scripts = _SCRIPT.findall(f"{self.script} {test}")
        message = _LOCATION.sub("", complaint)
        return bool(_CANNOT_OPEN.search(complaint)) and any(s in message for s in scripts)


RUNNER = CommandRunner
