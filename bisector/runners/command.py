"""The runner for a plain command, which is judged by its exit status as in `git bisect run`."""

import re
from collections.abc import Sequence
from pathlib import Path

from bisector import redaction, text
from bisector.model import READS_TERMINAL, Observation, Outcome
from bisector.recipe import scripts
from bisector.recipe.schema import Test
from bisector.runners import terminal
from bisector.runners.base import FinishedProcess, Runner, RunnerCall, with_id
from bisector.runners.summaries import with_case_counts

_SUMMARY_BYTES = 1 << 18  # how much of the output's end is searched for a runner's summary
# The shell's own exit statuses.
_CANNOT_EXECUTE = 126
_NOT_FOUND = 127
_SCRIPT_NAME = re.compile(r"[\w.+-]+\.(?:py|sh|bash|pl)\b")
# An interpreter cannot open its script:
#     python3: can't open file 'repro.py': [Errno 2] No such file or directory
_CANNOT_OPEN = re.compile(
    r"can't open (file|perl script)|sh: .*(cannot open|can't open|No such file)", re.I
)
# A shell starts its message with the script that it is running, as in "./test.sh: line 3: ".
_LOCATION = re.compile(r"^.*?: (?:line )?\d+: ")
# A shell cannot find a program:
#     ./test.sh: line 3: nvcc: command not found
_NO_PROGRAM = re.compile(r"([^\s:/]+): (?:(?:command )?not found|No such file or directory)$")
_NO_LIBRARY = re.compile(r"error while loading shared libraries|symbol lookup error")


class CommandRunner(Runner):
    """Runs the user's command once for each ID, which may be any text."""

    takes_batches = False
    lists_cheaply = False

    def __init__(self, test: Test, selectors: Sequence[str] = ()) -> None:
        super().__init__(test, selectors)
        # Without an ID, the command itself is the test's name, if it is short enough.
        is_long = "\n" in self.script or len(self.script) > 60
        self.unnamed_test = "test" if is_long or not self.script else redaction.redact(self.script)

    def paths(self, test: str) -> list[str]:
        return [test, *scripts.words(f"{self.script} {test}")]

    def call(self, tests: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        named = (workdir / file for file in scripts.relative_files(self.script, workdir))
        return RunnerCall(terminal.watched(self.script, named), tests, {"BISECTOR_TEST": tests[0]})

    def manual_command(self, test: str, workdir: Path) -> str:
        return with_id(self.script, test) if test != self.unnamed_test else self.script

    def results(self, process: FinishedProcess) -> list[Observation]:
        observation = self._by_exit_status(process)
        return [with_case_counts(observation, text.tail(process.log, _SUMMARY_BYTES))]

    def _by_exit_status(self, process: FinishedProcess) -> Observation:
        test, exit = process.tests[0], process.exit
        if terminal.was_read(process.log):
            why = (
                "The command's `read` seems to wait for a person to answer. "
                "If it needs no answer, add </dev/null to the command."
            )
            return Observation(test, Outcome.NO_RESULT, READS_TERMINAL, why)
        if exit.status == 0:
            return Observation(test, Outcome.PASS, seconds=exit.seconds)
        output = text.explanation(process.log)
        last_line = output.rpartition("\n")[2]
        special_statuses = {
            _CANNOT_EXECUTE: Outcome.NO_RESULT,
            _NOT_FOUND: Outcome.NO_RESULT if self._lacks_tool(test, last_line) else Outcome.ABSENT,
            **dict.fromkeys(self.settings.skip_codes, Outcome.SKIPPED),
        }
        if self._lacks_its_script(test, last_line):
            special_statuses[exit.status or 0] = Outcome.ABSENT
        if exit.status in special_statuses:
            why = f"{exit.signature}\n{output}".strip()
            return Observation(
                test, special_statuses[exit.status], detail=why, seconds=exit.seconds
            )
        return Observation(test, Outcome.FAIL, exit.signature, output, exit.seconds)

    def _lacks_tool(self, test: str, last_line: str) -> bool:
        """Whether the test exists, but a program or library that it needs is missing."""
        if _NO_LIBRARY.search(last_line):
            return True
        if not (missing := _NO_PROGRAM.search(last_line)):
            return False
        is_the_test = Path(test).name in missing[1] or missing[1] in f"{self.script} {test}"
        return not is_the_test

    def _lacks_its_script(self, test: str, last_line: str) -> bool:
        """Whether an interpreter could not open the test's script.

        Only the message shows this, since the exit status is like that of a failing test.
        """
        names = _SCRIPT_NAME.findall(f"{self.script} {test}")
        message = _LOCATION.sub("", last_line)
        return bool(_CANNOT_OPEN.search(last_line)) and any(name in message for name in names)


RUNNER = CommandRunner
