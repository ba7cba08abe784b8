"""What a runner's process as a whole says about its tests, beyond their own results."""

import math
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bisector import text
from bisector.model import EXIT_PREFIX, IMPORT_PREFIX, NOT_A_NUMBER, TIMEOUT, Observation, Outcome
from bisector.probe import memory
from bisector.recipe.schema import Test
from bisector.runners import terminal
from bisector.runners.base import Finished, Runner
from bisector.runners.symptoms import symptom_of

# Memory and race checkers report as the process exits, often with the status of a failed test.
_CHECKER = re.compile(r"(?:ERROR|WARNING|SUMMARY): (\w+Sanitizer)|ERROR SUMMARY: [1-9]")
_IMPORT_ERROR = re.compile(r"(?m)^(?:E +)?(?:ModuleNotFound|Import)Error: ([^(/\n]*[^(/\s])")
_NO_NUMBER = re.compile(r"(?i)[-+]?\b(nan|inf|infinity)\b")
_SILENCE = "It printed nothing, or its output was lost in a buffer."


def without_the_cut_short(results: list[Observation]) -> list[Observation]:
    """A runner that stops at a failure leaves the later tests out, or calls them skipped."""
    failures = (at for at, result in enumerate(results) if result.outcome is Outcome.FAIL)
    first = next(failures, len(results))
    unrun = Outcome.ABSENT, Outcome.SKIPPED
    return results[:first] + [result for result in results[first:] if result.outcome not in unrun]


def in_context(
    results: list[Observation], process: Finished, settings: Test
) -> Iterator[Observation]:
    """With each one's metric, its match, and whether another test had failed before it."""
    failed: set[str] = set()
    for result in results:
        if result.outcome is Outcome.FAIL:
            on_import = result.signature.startswith(IMPORT_PREFIX)
            ran = not on_import or result.test in process.seen.ended
            another_failed = len(failed) > (result.test in failed)
            result = replace(
                result,
                detail=result.detail or _last_words(process),
                symptom=result.symptom or symptom_of(result.signature, result.detail),
                matched=result.matched or (len(process.tests) == 1 and _matches(settings, process)),
                after_failure=result.after_failure or (another_failed and ran),
            )
            result = terminal.unless_it_asked(result)
            if settings.metric and result.signature != TIMEOUT:
                result = _with_its_number(result, settings.metric.pattern, process.log)
            if ran:
                failed.add(result.test)
        elif result.outcome is Outcome.PASS and settings.metric:
            result = _measured(result, settings.metric.pattern, process.log)
        yield result


def failure_at_exit(
    results: list[Observation], process: Finished, runner: Runner
) -> Observation | None:
    """Of no test yet: the process ended badly after passes, and no failure accounts for that."""
    outcomes = last_outcomes(results).values()
    if process.exit.status == 0 or Outcome.PASS not in outcomes:
        return None
    own_process = runner.selects and not runner.level
    checker = _CHECKER.search(text.tail(process.log))
    is_explained = Outcome.FAIL in outcomes or runner.excuses_exit(process)
    if is_explained and not ((checker and own_process) or process.exit.hung_or_crashed):
        return None
    kind = (checker[1] or "Valgrind") if checker else process.exit.signature
    matched = _matches(runner.settings, process)
    return Observation("", Outcome.FAIL, EXIT_PREFIX + kind, _last_words(process), matched=matched)


def by_failed_import(result: Observation) -> Observation:
    """Mixes of packages fail to import in many ways, of which at most one is the user's failure."""
    errors = _IMPORT_ERROR.findall(result.detail) if result.outcome is Outcome.FAIL else []
    return replace(result, signature=IMPORT_PREFIX + errors[-1]) if errors else result


def last_outcomes(results: list[Observation]) -> dict[str, Outcome]:
    return {result.test: result.outcome for result in results}


def _matches(settings: Test, process: Finished) -> bool:
    return bool(settings.match and last_match(settings.match, process.log))


def _last_words(process: Finished) -> str:
    return text.explanation(process.log) or (_SILENCE if process.exit.crashed else "")


def last_match(pattern: str, log: Path) -> re.Match[str] | None:
    last: deque[re.Match[str]] = deque(maxlen=1)
    for chunk in text.chunks(log):
        last.extend(re.finditer(pattern, text.strip_colour(chunk), re.M))
    return last[0] if last else None


def _measured(result: Observation, pattern: str, log: Path) -> Observation:
    if pattern == "duration":
        return replace(result, value=result.seconds, unit="s")
    if pattern == "memory":
        if peak := memory.peak_bytes(log):
            return replace(result, value=peak, unit="B")
        return replace(result, outcome=Outcome.NO_RESULT, detail=memory.NEEDS)
    if pattern == "benchmark":  # the runner has read it
        why = f"it recorded no benchmark:\n{text.explanation(log)}"
        return result if result.value else replace(result, outcome=Outcome.NO_RESULT, detail=why)
    if _ends_in_no_number(pattern, log):
        why = text.explanation(log)
        return replace(result, outcome=Outcome.FAIL, signature=NOT_A_NUMBER, detail=why)
    if (value := _printed_number(pattern, log)) is not None:
        return replace(result, value=value)
    if match := last_match(pattern, log):
        why = f"the metric {pattern!r} matches {match[0]!r}, which cannot be read as a number"
        return replace(result, outcome=Outcome.NO_RESULT, detail=why)
    why = f"no number matches the metric {pattern!r} in:\n{text.explanation(log)}"
    return replace(result, outcome=Outcome.NO_RESULT, detail=why)


def _with_its_number(failure: Observation, pattern: str, log: Path) -> Observation:
    if pattern in ("duration", "memory", "benchmark"):
        return failure
    if _ends_in_no_number(pattern, log):
        return replace(failure, signature=NOT_A_NUMBER, symptom="")
    return replace(failure, value=_printed_number(pattern, log))


def _printed_number(pattern: str, log: Path) -> float | None:
    if match := last_match(pattern, log):
        with suppress(ValueError, TypeError):
            if math.isfinite(value := float(match[1 if match.re.groups else 0])):
                return value
    return None


def _ends_in_no_number(pattern: str, log: Path) -> bool:
    """The pattern may allow only digits, so it is tried with digits in place of each nan."""
    is_none = False
    for chunk in map(text.strip_colour, text.chunks(log)):
        as_digits = _NO_NUMBER.sub(lambda word: "0.".ljust(len(word[0]), "0"), chunk)
        for match in re.finditer(pattern, as_digits, re.M):
            start, end = match.span(1 if match.re.groups else 0)
            is_none = as_digits[start:end] != chunk[start:end]
    return is_none
