"""Keeps what each test did in the recent nights, for the HTML report to draw."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from statistics import median

from bisector.commands.watch.sampling import Sample
from bisector.commands.watch.state import Place, State, Trail
from bisector.conclusions import Finding, Night, NightResult, Timeline
from bisector.model import Behaviour

_NIGHTS_KEPT = 30
_MOST_TESTS_DRAWN = 200
_GUILTY_RANGE = "several commits"  # in place of the culprit, if a search ended with a range
# The characters of `Trail.outcomes`.
_NO_RESULT = "-"
_OUTCOMES: dict[str, Behaviour] = {"p": "pass", "f": "fail", "~": "flaky"}


def add_night(
    state: State, place: Place, samples: Mapping[str, Sample], news: Sequence[Finding]
) -> None:
    """Adds tonight to the trail of every test that has a record, and drops the other trails."""
    tonight = Night(f"{datetime.now(UTC):%Y-%m-%d}", *place)
    state.nights = [*state.nights, tonight][-_NIGHTS_KEPT:]
    blamed = {
        each.test: each.culprit or _GUILTY_RANGE for each in news if each.culprit or each.candidates
    }
    state.trails = {
        test: _extended(state.trails.get(test, Trail()), samples.get(test), blamed.get(test))
        for test in state.tests
    }


def timelines(state: State, tests: Sequence[str]) -> tuple[Timeline, ...]:
    """Returns the timelines to draw. Tests with a culprit come first, then those with failures."""

    def rank(test: str) -> tuple[bool, bool]:
        trail = state.trails[test]
        never_failed = set(trail.outcomes) <= {"p", _NO_RESULT}
        return not trail.culprits, never_failed

    ranked = sorted((test for test in tests if test in state.trails), key=rank)
    drawn = []
    for test in ranked[:_MOST_TESTS_DRAWN]:
        trail = state.trails[test]
        results = tuple(_night_result(trail, ago) for ago in reversed(range(len(state.nights))))
        drawn.append(Timeline(test, results, trail.unit))
    return tuple(drawn)


def _extended(trail: Trail, sample: Sample | None, culprit: str | None) -> Trail:
    """Returns the trail with one more night."""
    sample = sample or Sample([])
    value = median(sample.values) if sample.values else None
    unit = sample.unit if sample.values else trail.unit
    # Values in another unit cannot be drawn on the same scale.
    values = [*trail.values, value][-_NIGHTS_KEPT:] if unit == trail.unit else [value]
    culprits = {ago + 1: name for ago, name in trail.culprits.items() if ago + 1 < _NIGHTS_KEPT}
    if culprit:
        culprits[0] = culprit
    return Trail(
        outcomes=(trail.outcomes + _outcome_character(sample))[-_NIGHTS_KEPT:],
        values=values if any(each is not None for each in values) else [],
        unit=unit,
        culprits=culprits,
    )


def _outcome_character(sample: Sample) -> str:
    fails, passes = sample.tally
    if fails and passes:
        return "~"
    if fails:
        return "f"
    return "p" if passes else _NO_RESULT


def _night_result(trail: Trail, ago: int) -> NightResult | None:
    """Returns what the test did `ago` nights ago, or None if it gave no result then."""
    outcome = _OUTCOMES.get(trail.outcomes[-1 - ago]) if ago < len(trail.outcomes) else None
    if outcome is None:
        return None
    value = trail.values[-1 - ago] if ago < len(trail.values) else None
    return NightResult(outcome, value, trail.culprits.get(ago))
