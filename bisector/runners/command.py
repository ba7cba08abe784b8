"""A plain command, run once for each ID and judged by its exit status as `git bisect run` does."""

from collections.abc import Sequence

from bisector import text
from bisector.model import Observation, Outcome
from bisector.runners.base import Call, Ending, Runner

_CANNOT_EXECUTE, _NOT_FOUND = 126, 127


class CommandRunner(Runner):
    shares_process = False

    def call(self, tests: Sequence[str], report: str) -> Call:
        return Call(self.script, tests, {"BISECTOR_TEST": tests[0]})

    def results(self, ending: Ending) -> list[Observation]:
        test, exit = ending.tests[0], ending.exit
        if exit.status == 0:
            return [Observation(test, Outcome.PASS, seconds=exit.seconds)]
        output = text.excerpt(text.tail(ending.log))
        no_result = {
            _CANNOT_EXECUTE: Outcome.NO_RESULT,
            _NOT_FOUND: Outcome.ABSENT,
            **dict.fromkeys(self.settings.skip_codes, Outcome.SKIPPED),
        }
        if exit.status in no_result:
            why = f"{exit.signature}\n{output}".strip()
            return [Observation(test, no_result[exit.status], detail=why, seconds=exit.seconds)]
        return [Observation(test, Outcome.FAIL, exit.signature, output, exit.seconds)]
