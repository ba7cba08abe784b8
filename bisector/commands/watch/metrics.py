"""Follows each test's metric against its baseline, and traces those that seem to have moved."""

from collections.abc import Mapping
from dataclasses import replace
from statistics import median

from bisector import text
from bisector.commands.watch import changes
from bisector.commands.watch.sampling import Sample
from bisector.commands.watch.state import MetricRecord, Place, State
from bisector.config.config import Config
from bisector.engine.session import Session
from bisector.model import Change, Finding
from bisector.search import constants as tuned
from bisector.search.baseline import first_baseline


class Metrics:
    """Does nothing where the recipe has no metric."""

    def __init__(self, session: Session, config: Config, state: State) -> None:
        self._session, self._config, self._records = session, config, state.metrics
        self._metric = config.recipe.test.metric

    def wants_run(self, test: str, sample: Sample) -> bool:
        if not (self._metric and sample.values) or len(sample.runs) >= tuned.RUNS_FOR_A_BASELINE:
            return False
        record = self._record(test)
        return not record or record.baseline.wants_run(sample.values, self._metric.min_shift)

    def trace(self, tip: Place, samples: Mapping[str, Sample]) -> dict[str, list[Finding]]:
        """The search begins by measuring the earlier point and the tip in turn, on this machine."""
        starts = {test: self._start(test, sample) for test, sample in samples.items()}
        confidence = max(self._session.question.confidence, tuned.NIGHTLY_CONFIDENCE)
        with self._session.asking(metric=self._config.question.metric, confidence=confidence):
            moved = {test: start for test, start in starts.items() if start}
            found = changes.trace_from(self._session, self._config, tip, moved)
        for test, findings in found.items():
            is_compared = self._measured_at(moved[test], test) is not None
            if not (is_compared or any(map(is_news, findings)) or self._session.spent):
                found[test] = [self._unexplained(findings[0], samples[test])]
        return found

    def update(
        self, tip: Place, samples: Mapping[str, Sample], traced: Mapping[str, list[Finding]]
    ) -> None:
        for test, sample in samples.items():
            if self._metric and sample.values:
                record = self._updated(test, tip, sample, traced.get(test, []))
                self._records[test] = record or MetricRecord(
                    metric=self._metric.pattern,
                    anchor=tip,
                    last=tip,
                    baseline=first_baseline(sample.values),
                )

    def _record(self, test: str) -> MetricRecord | None:
        record = self._records.get(test)
        return record if record and self._metric and record.metric == self._metric.pattern else None

    def _start(self, test: str, sample: Sample) -> Place | None:
        """Where to measure against, if it seems to have moved."""
        record, values = self._record(test), sample.values
        if not (record and values and self._metric):
            return None
        baseline, least = record.baseline, self._metric.min_shift
        if not baseline.seems_moved(values, least):
            return None
        is_gone = not changes.exists(self._config.sources, record.anchor)
        return record.last if is_gone or baseline.jumped(values, least) else record.anchor

    def _updated(
        self, test: str, tip: Place, sample: Sample, findings: list[Finding]
    ) -> MetricRecord | None:
        if not (record := self._record(test)):
            return None
        anchor, baseline = record.anchor, record.baseline
        if start := findings and self._start(test, sample):
            again = None if any(map(is_news, findings)) else self._measured_at(start, test)
            if again is None:
                anchor, baseline = tip, baseline.moved_to(median(sample.values))
            else:  # the anchor stays, so that a creep goes on adding up
                baseline = baseline.remeasured(again, of_last_night=start != anchor)
        changed = {"anchor": anchor, "last": tip, "baseline": baseline.after(sample.values)}
        return record.model_copy(update=changed)

    def _unexplained(self, finding: Finding, sample: Sample) -> Finding:
        """The earlier point is gone or gives no number, so the baseline is all that there is."""
        assert self._metric
        level, now = self._records[finding.test].baseline.level, median(sample.values)
        worse = (now > level) == (self._metric.better == "lower")
        old, new = (text.quantity(value, sample.unit) for value in (level, now))
        summary = (
            f"measures {new} against a baseline of {old}, whose point cannot be measured again"
        )
        change: Change = "broke" if worse else "fixed"
        return replace(
            finding, verdict="untestable", change=change, behaviour=None, summary=summary
        )

    def _measured_at(self, place: Place, test: str) -> float | None:
        sources = self._config.sources
        if not changes.exists(sources, place):
            return None
        runs = self._session.journal.runs_at(changes.point_at(sources, place), test)
        return median(values) if (values := Sample([seen for _, seen in runs]).values) else None


def is_news(finding: Finding) -> bool:
    """It has moved, or nothing can show that it has not."""
    return finding.change is not None and not finding.behaviour
