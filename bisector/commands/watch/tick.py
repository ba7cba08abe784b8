"""One tick: test the tip, compare with what is known, trace what changed, and store the outcome."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from bisector import text
from bisector.commands.invocation import Invocation, preview
from bisector.commands.spoilers import MOST_VICTIMS, spoilers_of
from bisector.commands.watch import broken_build, changes, sampling, skiplist, trails
from bisector.commands.watch.changes import SuspectedChange, exists, is_traced, point_at
from bisector.commands.watch.metrics import Metrics, is_news
from bisector.commands.watch.sampling import Sample
from bisector.commands.watch.state import Place, State, Store, TestRecord, opened
from bisector.config.config import Config
from bisector.config.identity import method_keys, selection_keys
from bisector.engine.expansion import Expansion, expand
from bisector.engine.session import Session
from bisector.errors import UsageError
from bisector.model import WHOLE_SUITE, Cleared, Finding, Known, Outcome, Point, Preview
from bisector.storage.view import JournalView


def watch(
    invocation: Invocation,
    folder: Path,
    commit: str | None,
    driver: str | None,
    write_to: Path | None,
) -> JournalView | Preview:
    # An earlier tick may have emptied the skip list.
    config = invocation.configure(commit, outputs=[folder.resolve()], may_be_empty=bool(write_to))
    if config.options.ask:
        raise UsageError("watch runs with nobody to ask: drop --ask")
    if write_to and [file.is_list for file in config.id_files] != [True]:
        raise UsageError("--write-skiplist needs exactly one --tests-from, which is a skip list")
    listed = [] if config.recipe.driver.package else config.versions  # no release candidate
    newest = config.driver(driver or (listed[-1] if listed else None))
    tip = config.sources.point(config.revision, newest)
    title = f"watch at {tip.label}"
    if config.options.dry_run:
        return preview(config, title, tip, 1)

    store = invocation.resources.enter_context(opened(folder))
    state = store.load()
    if config.options.fresh:
        state.pending = None
    if not state.pending:
        store.journal.unlink(missing_ok=True)
    # Until then the stored state is the old one, so the next tick would find the same news.
    invocation.once_delivered(lambda: store.save(state))
    session = invocation.start(config, "watch", title, carry=store.journal)
    with session.asking(metric=None):  # what passes and what fails comes first
        return _Tick(session, config, store, state, write_to).run(Place(tip.commit, tip.driver))


class _Tick:
    """Brings the state from the last tick's place to the tip, and gathers the news on the way."""

    def __init__(
        self, session: Session, config: Config, store: Store, state: State, write_to: Path | None
    ) -> None:
        self._write_to = write_to
        self._session, self._journal = session, session.journal
        self._config, self._sources = config, config.sources
        self._store, self._state = store, state
        self._selection, *earlier_spellings = selection_keys(config)
        for record in state.tests.values():
            if record.selection in earlier_spellings:
                record.selection = self._selection
        self._notes = store.notes
        self._findings: list[Finding] = []
        self._newly_broken = self._untested = self._fault = False
        # After a change of the recipe, or if told to, a failure at an old point is a known one.
        is_same_method = state.method in method_keys(config)
        self._doubts_machine = is_same_method and not config.options.fresh
        self._metrics = Metrics(session, config, state)
        self._expansion: Expansion = {}
        self._samples: dict[str, Sample] = {}

    def run(self, tip: Place) -> JournalView:
        state, probes = self._state, len(self._journal.probes)
        self._notes += self._upheavals(tip)
        had_no_state = state.place is None
        state.method = method_keys(self._config)[0]
        places = list(dict.fromkeys([*self._unfinished(), tip]))
        state.pending = places[0]
        self._store.save(state)
        state.pending = next((place for place in places if not self._advance(place)), None)
        finished = state.pending is None
        if not finished and len(self._journal.probes) == probes:
            state.pending = None
            self._notes.append(
                "Not one probe ended in time, so the next tick starts afresh at its own tip. "
                "Raise --max-time, or lower the timeout."
            )
        elif not finished:
            self._notes.append("The tick was cut short. The next one goes on from here.")
        is_sound = finished and not (self._untested or self._fault)
        in_the_news = {finding.test for finding in self._findings}
        unexplained = self._failing_tests() if had_no_state else []
        self._list_in_notes("These fail, and with no state nothing says since when", unexplained)
        return self._session.conclude(
            self._findings,
            finished=finished,
            notes=tuple(self._notes),
            tests=tuple(self._samples),
            known=tuple(
                Known(test, each.failing_since, each.total.fails, each.total.runs, each.culprit)
                for test, each in state.tests.items()
                if each.failing_since
                and each.selection == self._selection
                and test not in in_the_news
            ),
            cleared=tuple(self._clear_skip_lists(tip_was_tested=is_sound)),
            newly_broken=self._newly_broken,
            failing_baseline=bool(unexplained),
            untested=self._untested or not finished,
            fault=self._fault and not self._newly_broken,
            nights=tuple(state.nights),
            timelines=trails.timelines(state, list(self._samples)),
        )

    def _unfinished(self) -> list[Place]:
        """The place of a tick that was cut short, if there is work to go on from."""
        versions, place = self._config.versions, self._state.pending
        if not place or not exists(self._sources, place):
            return []
        if versions and place.driver not in versions:
            return []
        probes = self._journal.probes_at(point_at(self._sources, place))
        return [place] if any(probe.observations for probe in probes) else []

    def _upheavals(self, tip: Place) -> Iterator[str]:
        state = self._state
        if state.place is None:
            yield "This is the first tick: it records a baseline."
            return
        if state.method not in method_keys(self._config):
            yield "The recipe has changed. Differences are traced with the new recipe at both ends."
        last = state.place.commit
        if not (last and tip.commit):
            return
        if not exists(self._sources, state.place):
            yield (
                f"The last tick's commit, {last[:12]}, is gone, as after a force-push. "
                "Watching goes on from here."
            )
        elif self._sources.history.merge_base(last, tip.commit) != last:
            yield (
                f"The branch was force-pushed and has lost {last[:12]}. "
                "Differences are traced through the lost commits too."
            )

    def _advance(self, place: Place, *, is_fallback: bool = False) -> bool:
        """Bring the state to `place`. False if the budget runs out first."""
        state, session, point = self._state, self._session, point_at(self._sources, place)
        if not self._config.selectors:
            self._notes.append("The skip list is empty: there is nothing to watch.")
            return True
        tests = self._tests_at(point)
        skipped = self._skipped_tests() & {*tests}
        # To clear a test takes many runs, which are worth making at once only to rewrite the list.
        to_clear = skipped if self._write_to else set()
        samples = sampling.sample_tip(
            session, point, tests, state.tests, to_clear, self._metrics.wants_run
        )
        if samples is None or not self._journal.probes_at(point):
            return False
        self._samples = samples
        tested = any(sample.tally.runs for sample in samples.values())
        self._untested = is_fallback or not tested
        if tested:
            return self._compare(place, skipped)
        unbuilt = any(probe.build_failure for probe in self._journal.probes_at(point))
        if unbuilt and state.place and not is_fallback:
            return self._step_back(state.place, place)
        self._findings.append(changes.no_results(self._config, self._journal, point, tests))
        return True

    def _step_back(self, last: Place, tip: Place) -> bool:
        """From a tip that does not build."""
        findings = broken_build.trace_build(self._session, self._config, last, tip)
        findings = [f if is_traced(f) else changes.unexplained(f, "broke") for f in findings]
        self._findings += findings
        if not self._check_machine(findings) and self._is_cut_short():
            return False
        if not (building := broken_build.newest_that_builds(self._config, tip, findings)):
            return True
        label = point_at(self._sources, building).label
        self._notes.append(
            f"The tip does not build. The tests ran at {label}, the newest that does."
        )
        return self._advance(building, is_fallback=True)

    def _compare(self, place: Place, skipped: Collection[str]) -> bool:
        """Trace and record how the samples differ from what is known."""
        state, session, samples = self._state, self._session, self._samples
        point = point_at(self._sources, place)
        suspicions = {
            test: suspicion
            for test, sample in samples.items()
            if (suspicion := self._suspicion(test, sample, test in skipped))
        }
        news = changes.trace_changes(session, self._config, place, suspicions)
        for test, spoilers in self._spoilt(point, samples, suspicions).items():
            suspicions[test] = changes.SuspectedChange(
                state.tests[test].last, "broke", certain=True
            )
            behind, only = self._config.behind(spoilers), {test: suspicions[test]}
            found = changes.trace_changes(session, behind, place, only)[test]
            news[test] = [replace(finding, needs=spoilers) for finding in found]
        findings = [finding for each in news.values() for finding in each]
        is_sick = self._check_machine(findings)
        measured = {} if is_sick else self._metrics.trace(place, samples)
        shifts = [finding for each in measured.values() for finding in each if is_news(finding)]
        self._findings += findings + shifts
        self._newly_broken |= any(finding.change == "broke" for finding in shifts) or any(
            _is_broken(suspicions[test], each, is_sick) for test, each in news.items()
        )
        # The probes of a sick machine must not be carried into the next tick.
        if not is_sick and self._is_cut_short(*(f for each in measured.values() for f in each)):
            return False

        self._samples = sampling.samples_at(self._journal, point, samples)
        if is_sick:  # only a culprit, with both its sides seen, is sure to be no fault's doing
            sure = [test for test, each in news.items() if any(map(is_traced, each))]
            self._update_records(place, sure, suspicions, news)
            return True
        self._update_records(place, samples, suspicions, news)
        self._metrics.update(place, samples, measured)
        trails.add_night(state, place, self._samples, findings + shifts)
        state.place = place
        return True

    def _is_cut_short(self, *more: Finding) -> bool:
        undecided = any(finding.verdict == "undecided" for finding in (*self._findings, *more))
        return bool(self._session.spent) and undecided

    def _check_machine(self, findings: list[Finding]) -> bool:
        """Whether it is to blame."""
        is_sick = self._doubts_machine and any(map(changes.fails_where_it_passed, findings))
        if is_sick and not self._fault:
            self._fault = True
            self._notes.append(
                "What passed in an earlier night fails at that same point now, so the machine or "
                "the image is at fault, and this tick records nothing. If it is here to stay, "
                "one tick with --fresh takes it as known."
            )
        return is_sick

    def _spoilt(
        self, point: Point, samples: Mapping[str, Sample], suspected: Collection[str]
    ) -> dict[str, tuple[str, ...]]:
        """Tests that failed for the first time, in the whole batch, and then passed without it."""
        records, tests = self._state.tests, list(samples)
        victims = [
            test
            for test, sample in samples.items()
            if test not in suspected and test in records and not records[test].total.fails
            if sample.results[:1] == [True] and not sample.runs[0].alone
        ]
        found = {
            test: spoilers_of(self._session, point, test, tests[: tests.index(test)])
            for test in victims[:MOST_VICTIMS]
        }
        return {test: spoilers for test, spoilers in found.items() if spoilers}

    def _tests_at(self, point: Point) -> list[str]:
        """Known tests run even if unlisted: a module that fails to import lists nothing."""
        self._expansion = expand(self._session, self._config, [point], may_be_empty=True)
        runner, records = self._config.runner, self._state.tests
        known = [test for test, each in records.items() if each.selection == self._selection]
        unexpanded = {WHOLE_SUITE, *(g for test in known for g in runner.groups(test))} - {*known}
        listed = [t for each in self._expansion.values() for t in each if t not in unexpanded]
        groups = {group for test in listed for group in runner.groups(test) if group != test}
        for listed_now in filter(runner.is_placeholder, groups.intersection(known)):
            del records[listed_now]
        return list(dict.fromkeys([*listed, *(test for test in known if test in records)]))

    def _skipped_tests(self) -> set[str]:
        entries = (
            entry for file in self._config.id_files if file.is_list for entry in file.entries
        )
        return {test for entry in entries for test in self._expansion[entry.test]}

    def _failing_tests(self) -> list[str]:
        """Without those of a skip list, which are expected to."""
        expected = self._skipped_tests() if self._samples else set()
        return [t for t, each in self._samples.items() if each.tally.fails and t not in expected]

    def _suspicion(self, test: str, sample: Sample, skipped: bool) -> SuspectedChange | None:
        record, tally, last_tick = self._state.tests.get(test), sample.tally, self._state.place
        if record is None:  # newly watched: is its failure new too?
            is_news = tally.fails > 1 and not skipped
            return (
                SuspectedChange(last_tick, "broke", certain=False)
                if is_news and last_tick
                else None
            )
        form = None if self._session.question.failure else sampling.new_form(record, sample)
        if form and tally.runs > 1:
            return SuspectedChange(record.last, "broke", certain=True, form=form)
        if not tally.runs or not sampling.has_changed(record, sample):
            return None
        if sampling.looks_steady(record, sample):
            return SuspectedChange(record.last, "broke" if tally.fails else "fixed", certain=True)
        worse = record.recent.plus(tally).rate > record.settled.rate
        since = record.start if exists(self._sources, record.start) else record.last
        return SuspectedChange(since, "broke" if worse else "fixed", certain=False)

    def _update_records(
        self,
        place: Place,
        tests: Collection[str],
        suspicions: dict[str, SuspectedChange],
        news: dict[str, list[Finding]],
    ) -> None:
        records = self._state.tests
        removed, flaked, silent = [], [], []
        for test in tests:
            if (sample := self._samples[test]).tally.runs:
                new = records[test] = sampling.updated_record(
                    records.get(test), place, sample, news.get(test, []), traced=test in suspicions
                )
                new.selection = self._selection
                if sampling.is_cleared(self._session.question, new.streak):
                    new.failing_since = new.culprit = None
                if sample.tally.fails and not new.failing_since:
                    flaked.append(test)
            elif all(run.outcome is Outcome.ABSENT for run in sample.runs):
                records.pop(test, None)
                self._state.metrics.pop(test, None)
                removed.append(test)
            elif test in records or sample.runs[0].outcome is Outcome.NO_RESULT:
                silent.append(test)
                # A skip is someone's decision. A result that goes missing is not.
                self._untested |= test in records and sample.runs[0].outcome is Outcome.NO_RESULT
        self._list_in_notes("Removed or renamed, and no longer followed", removed)
        self._list_in_notes("Failed, but too rarely to blame anything yet", flaked)
        self._list_in_notes("Skipped, or gave no result", silent)

    def _clear_skip_lists(self, *, tip_was_tested: bool) -> Iterator[Cleared]:
        def proven(test: str) -> TestRecord | None:
            record, sample = self._state.tests.get(test), self._samples.get(test)
            passed = sample and sample.tally.runs and not sample.tally.fails
            if not (tip_was_tested and record and passed):
                return None
            return record if sampling.is_cleared(self._session.question, record.streak) else None

        probes = self._journal.probes
        for file in (file for file in self._config.id_files if file.is_list):
            cleared = skiplist.cleared_lines(
                file, self._expansion, proven, probes[-1].machine.gpu if probes else ""
            )
            yield from cleared.values()
            if self._write_to:
                skiplist.write_without(file, cleared, self._write_to)

    def _list_in_notes(self, heading: str, tests: list[str]) -> None:
        if tests:
            self._notes.append(f"{heading}: {', '.join(text.abridged(tests, 10))}")


def _is_broken(suspicion: SuspectedChange, news: list[Finding], is_sick: bool) -> bool:
    if traced := list(filter(is_traced, news)):
        return any(finding.change == "broke" for finding in traced)
    return suspicion.change == "broke" and suspicion.certain and not is_sick
