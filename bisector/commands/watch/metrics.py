"""Compares each test's metric with its baseline, and traces those that seem to have moved.

Values of different nights may come from different machines, so a difference only starts a search.
The search first measures the earlier point and the tip alternately on this machine.

For example, the baseline is 10 ms, and tonight's tip takes 12 ms. If the baseline's point still
takes 10 ms, bisector searches for the culprit. If that point takes 12 ms too, the machine has
become slower, and only the baseline's value is corrected.
"""

from collections.abc import Mapping
from dataclasses import replace
from statistics import median

from bisector import text
from bisector.commands.watch import changes
from bisector.commands.watch.sampling import Sample
from bisector.commands.watch.state import MetricRecord, Place, State
from bisector.conclusions import Finding
from bisector.config.config import Config
from bisector.engine.session import Session
from bisector.model import Change
from bisector.search import constants as tuned
from bisector.search.baseline import first_baseline


class Metrics:
    """Keeps the metric records of the state up to date. Without a metric it does nothing."""

    def __init__(self, session: Session, config: Config, state: State) -> None:
        self._session = session
        self._config = config
        self._records = state.metrics
        self._metric = config.recipe.test.metric

    def wants_run(self, test: str, sample: Sample) -> bool:
        """Says whether a test must be measured once more at the tip."""
        if not (self._metric and sample.values) or len(sample.runs) >= tuned.RUNS_FOR_A_BASELINE:
            return False
        record = self._record(test)
        return not record or record.baseline.wants_run(sample.values, self._metric.min_shift)

    def trace(self, tip: Place, samples: Mapping[str, Sample]) -> dict[str, list[Finding]]:
        """Searches for the culprit of each metric that seems to have moved."""
        starts = {test: self._search_start(test, sample) for test, sample in samples.items()}
        confidence = max(self._session.question.confidence, tuned.NIGHTLY_CONFIDENCE)
        with self._session.with_question(
            metric=self._config.question.metric, confidence=confidence
        ):
            moved = {test: start for test, start in starts.items() if start}
            found = changes.trace_from(self._session, self._config, tip, moved)
        for test, findings in found.items():
            start_was_measured = self._measured_at(moved[test], test) is not None
            if not (start_was_measured or any(map(is_shift, findings)) or self._session.stopped_by):
                found[test] = [self._against_baseline(findings[0], samples[test])]
        return found

    def update(
        self, tip: Place, samples: Mapping[str, Sample], traced: Mapping[str, list[Finding]]
    ) -> None:
        """Adds tonight's values to the records. `traced` is what `trace` has returned."""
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
        """Returns a test's record, unless it was made with another metric."""
        record = self._records.get(test)
        return record if record and self._metric and record.metric == self._metric.pattern else None

    def _search_start(self, test: str, sample: Sample) -> Place | None:
        """Returns the place to search from, or None if the metric does not seem to have moved.

        A sudden jump is traced from last night's place, and a slow drift from the baseline's.
        """
        record = self._record(test)
        values = sample.values
        if not (record and values and self._metric):
            return None
        min_shift = self._metric.min_shift
        if not record.baseline.seems_moved(values, min_shift):
            return None
        anchor_is_gone = not changes.exists(self._config.sources, record.anchor)
        if anchor_is_gone or record.baseline.jumped(values, min_shift):
            return record.last
        return record.anchor

    def _updated(
        self, test: str, tip: Place, sample: Sample, findings: list[Finding]
    ) -> MetricRecord | None:
        """Returns a test's record with tonight added, or None if the test has no record yet."""
        if not (record := self._record(test)):
            return None
        anchor, baseline = record.anchor, record.baseline
        start = self._search_start(test, sample) if findings else None
        if start:
            at_start = None if any(map(is_shift, findings)) else self._measured_at(start, test)
            if at_start is None:  # the shift is real, or cannot be checked
                anchor = tip
                baseline = baseline.moved_to(median(sample.values))
            else:  # it was the machine; the anchor stays, so that small shifts go on adding up
                baseline = baseline.remeasured(at_start, of_last_night=start != anchor)
        changed = {"anchor": anchor, "last": tip, "baseline": baseline.with_night(sample.values)}
        return record.model_copy(update=changed)

    def _against_baseline(self, finding: Finding, sample: Sample) -> Finding:
        """Rewords a finding as a shift from the stored baseline, with no culprit.

        That is all that can be said if the earlier point is gone, or gives no value.
        """
        assert self._metric
        level = self._records[finding.test].baseline.level
        now = median(sample.values)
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
        """Returns the median of the values that this scheduled run has measured at a place."""
        sources = self._config.sources
        if not changes.exists(sources, place):
            return None
        runs = self._session.journal.runs_at(changes.point_at(sources, place), test)
        values = Sample([seen for _, seen in runs]).values
        return median(values) if values else None


def is_shift(finding: Finding) -> bool:
    """Says whether a metric has moved, or seems to have and cannot be checked."""
    return finding.change is not None and not finding.behaviour
