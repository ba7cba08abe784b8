"""Reads a runner's log and exit for what its report lacks: metrics, matches and late failures."""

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
from bisector.runners.base import FinishedProcess, Runner
from bisector.runners.symptoms import symptom_of

# Memory and race checkers report as the process exits, often with the status of a failed test.
_CHECKER = re.compile(r"(?:ERROR|WARNING|SUMMARY): (\w+Sanitizer)|ERROR SUMMARY: [1-9]")
_IMPORT_ERROR = re.compile(r"(?m)^(?:E +)?(?:ModuleNotFound|Import)Error: ([^(/\n]*[^(/\s])")
_NAN_OR_INFINITY = re.compile(r"(?i)[-+]?\b(nan|inf|infinity)\b")
_CRASHED_SILENTLY = "It printed nothing, or its output was lost in a buffer."


def without_tests_cut_short(results: list[Observation]) -> list[Observation]:
    """Drops the absent and skipped results after the first failure, so those tests run again.

    A runner that stops at a failure leaves the later tests out, or calls them skipped.
    """
    failures = (at for at, result in enumerate(results) if result.outcome is Outcome.FAIL)
    first = next(failures, len(results))
    not_run = Outcome.ABSENT, Outcome.SKIPPED
    return results[:first] + [result for result in results[first:] if result.outcome not in not_run]


def with_details(
    results: list[Observation], process: FinishedProcess, settings: Test
) -> Iterator[Observation]:
    """Adds each result's metric, and each failure's symptom, match and `after_failure`."""
    failed: set[str] = set()
    for result in results:
        if result.outcome is Outcome.FAIL:
            # A test that failed on import never ran: it is neither a victim nor a cause of others.
            on_import = result.signature.startswith(IMPORT_PREFIX)
            ran = not on_import or result.test in process.seen.ended
            another_failed = any(test != result.test for test in failed)
            result = replace(
                result,
                detail=result.detail or _excerpt(process),
                symptom=result.symptom or symptom_of(result.signature, result.detail),
                matched=result.matched or (len(process.tests) == 1 and _matches(settings, process)),
                after_failure=result.after_failure or (another_failed and ran),
            )
            result = terminal.discard_if_interactive(result)
            if settings.metric and result.signature != TIMEOUT:
                result = _failure_with_metric(result, settings.metric.pattern, process.log)
            if ran:
                failed.add(result.test)
        elif result.outcome is Outcome.PASS and settings.metric:
            result = _pass_with_metric(result, settings.metric.pattern, process.log)
        yield result


def failure_at_exit(
    results: list[Observation], process: FinishedProcess, runner: Runner
) -> Observation | None:
    """Returns a failure if tests passed but their process failed, and no failed test explains it.

    The failure names no test, since the caller has yet to find out which one caused it.
    """
    outcomes = last_outcomes(results).values()
    if process.exit.status == 0 or Outcome.PASS not in outcomes:
        return None
    checker = _CHECKER.search(text.tail(process.log))
    holds_only_our_tests = runner.runs_only_given_tests and not runner.nesting_level
    is_explained = Outcome.FAIL in outcomes or runner.excuses_exit(process)
    # An ordinary failure explains a bad status, but not a crash, a hang or a checker's report.
    is_more_than_a_status = (checker and holds_only_our_tests) or process.exit.hung_or_crashed
    if is_explained and not is_more_than_a_status:
        return None
    kind = process.exit.signature
    if checker:
        kind = checker[1] or "Valgrind"
    matched = _matches(runner.settings, process)
    return Observation("", Outcome.FAIL, EXIT_PREFIX + kind, _excerpt(process), matched=matched)


def with_import_error_as_signature(result: Observation) -> Observation:
    """Gives a failure that shows an import error that error's message as its signature.

    Mixes of packages fail to import in many ways, of which at most one is the user's failure.
    """
    errors = _IMPORT_ERROR.findall(result.detail) if result.outcome is Outcome.FAIL else []
    return replace(result, signature=IMPORT_PREFIX + errors[-1]) if errors else result


def last_outcomes(results: list[Observation]) -> dict[str, Outcome]:
    """Returns the outcome of each test's last try."""
    return {result.test: result.outcome for result in results}


def _matches(settings: Test, process: FinishedProcess) -> bool:
    """Whether the process's output matches --match."""
    return bool(settings.match and last_match(settings.match, process.log))


def _excerpt(process: FinishedProcess) -> str:
    """Returns the part of the log that best explains why the process failed."""
    explanation = text.explanation(process.log)
    if not explanation and process.exit.crashed:
        return _CRASHED_SILENTLY
    return explanation


def last_match(pattern: str, log: Path) -> re.Match[str] | None:
    """Returns the pattern's last match in a log of any size, ignoring colours."""
    last: deque[re.Match[str]] = deque(maxlen=1)
    for chunk in text.chunks(log):
        last.extend(re.finditer(pattern, text.strip_colour(chunk), re.M))
    return last[0] if last else None


def _pass_with_metric(result: Observation, pattern: str, log: Path) -> Observation:
    """Adds the metric's value to a pass. A run that has no usable value is no longer a pass."""
    if pattern == "duration":
        return replace(result, value=result.seconds, unit="s")
    if pattern == "memory":
        if peak := memory.peak_bytes(log):
            return replace(result, value=peak, unit="B")
        return replace(result, outcome=Outcome.NO_RESULT, detail=memory.NEEDS)
    if pattern == "benchmark":  # the runner has read the value from its report
        why = f"it recorded no benchmark:\n{text.explanation(log)}"
        return result if result.value else replace(result, outcome=Outcome.NO_RESULT, detail=why)
    if _last_value_is_not_finite(pattern, log):
        why = text.explanation(log)
        return replace(result, outcome=Outcome.FAIL, signature=NOT_A_NUMBER, detail=why)
    if (value := _printed_number(pattern, log)) is not None:
        return replace(result, value=value)
    if match := last_match(pattern, log):
        why = f"the metric {pattern!r} matches {match[0]!r}, which cannot be read as a number"
        return replace(result, outcome=Outcome.NO_RESULT, detail=why)
    why = f"no number matches the metric {pattern!r} in:\n{text.explanation(log)}"
    return replace(result, outcome=Outcome.NO_RESULT, detail=why)


def _failure_with_metric(failure: Observation, pattern: str, log: Path) -> Observation:
    """Adds to a failure the number that it printed, if the metric is read from the output."""
    if pattern in ("duration", "memory", "benchmark"):
        return failure
    if _last_value_is_not_finite(pattern, log):
        return replace(failure, signature=NOT_A_NUMBER, symptom="")
    return replace(failure, value=_printed_number(pattern, log))


def _printed_number(pattern: str, log: Path) -> float | None:
    """Returns the finite number in the pattern's last match, or in that match's first group."""
    if match := last_match(pattern, log):
        with suppress(ValueError, TypeError):
            value = float(match[1 if match.re.groups else 0])
            if math.isfinite(value):
                return value
    return None


def _last_value_is_not_finite(pattern: str, log: Path) -> bool:
    """Whether the last value that the test printed for the metric is nan or infinite.

    The pattern may allow only digits. So each such word is replaced by digits of the same length,
    as in "loss: nan" to "loss: 0.0", and we see whether the last match lies on a replacement.
    """
    was_replaced = False
    for chunk in map(text.strip_colour, text.chunks(log)):
        as_digits = _NAN_OR_INFINITY.sub(lambda word: "0.".ljust(len(word[0]), "0"), chunk)
        for match in re.finditer(pattern, as_digits, re.M):
            start, end = match.span(1 if match.re.groups else 0)
            was_replaced = as_digits[start:end] != chunk[start:end]
    return was_replaced
