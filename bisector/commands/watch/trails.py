"""What each test did in the recent nights, for the report to draw."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from statistics import median

from bisector.commands.watch.sampling import Sample
from bisector.commands.watch.state import Place, State, Trail
from bisector.model import Behaviour, Finding, Night, NightResult, Timeline

_NIGHTS, _MOST_DRAWN = 30, 200
_NO_RESULT, _GUILTY_RANGE = "-", "several commits"
_OUTCOMES: dict[str, Behaviour] = {"p": "pass", "f": "fail", "~": "flaky"}


def add_night(
    state: State, place: Place, samples: Mapping[str, Sample], news: Sequence[Finding]
) -> None:
    state.nights = [*state.nights, Night(f"{datetime.now(UTC):%Y-%m-%d}", *place)][-_NIGHTS:]
    blamed = {
        each.test: each.culprit or _GUILTY_RANGE for each in news if each.culprit or each.candidates
    }
    state.trails = {
        test: _longer(state.trails.get(test, Trail()), samples.get(test), blamed.get(test))
        for test in state.tests
    }


def timelines(state: State, tests: Sequence[str]) -> tuple[Timeline, ...]:
    """Those with news or failures first."""
    trails = [(test, state.trails[test]) for test in tests if test in state.trails]
    trails.sort(key=lambda each: (not each[1].culprits, set(each[1].outcomes) <= {"p", _NO_RESULT}))
    nights = range(len(state.nights) - 1, -1, -1)
    return tuple(
        Timeline(test, tuple(_showing(trail, ago) for ago in nights), trail.unit)
        for test, trail in trails[:_MOST_DRAWN]
    )


def _longer(trail: Trail, sample: Sample | None, culprit: str | None) -> Trail:
    sample = sample or Sample([])
    fails, passes = sample.tally
    letter = "~" if fails and passes else "f" if fails else "p" if passes else _NO_RESULT
    values = [*trail.values, median(sample.values) if sample.values else None][-_NIGHTS:]
    culprits = {ago + 1: name for ago, name in trail.culprits.items() if ago + 1 < _NIGHTS}
    unit = sample.unit if sample.values else trail.unit
    values = values if unit == trail.unit else values[-1:]
    return Trail(
        outcomes=(trail.outcomes + letter)[-_NIGHTS:],
        values=values if any(value is not None for value in values) else [],
        unit=unit,
        culprits=culprits | ({0: culprit} if culprit else {}),
    )


def _showing(trail: Trail, ago: int) -> NightResult | None:
    outcome = _OUTCOMES.get(trail.outcomes[::-1][ago : ago + 1])
    value = trail.values[-1 - ago] if ago < len(trail.values) else None
    return outcome and NightResult(outcome, value, trail.culprits.get(ago))
