"""One scheduled run: tests the tip, traces what has changed, and updates the state.

The state has a record of how each test has behaved, and where. A scheduled run takes four steps:

1. It runs the tests at the tip, and repeats those whose results are surprising (`sampling`).
2. It searches for the culprit of each test that seems to have changed (`changes`).
3. It does the same for each metric that seems to have moved (`metrics`).
4. It updates the records, and clears the skip-list entries that pass now (`skiplist`).

For example, test_dot passed last night at commit A, and fails five times in a row at tonight's tip,
B. bisector searches A..B, reports the culprit, and records the test as failing. Tomorrow the same
failure matches the record, so it is listed as known and costs no search.

If the budget runs out on the way, B is stored as pending, and its journal stays in the state
folder. The next scheduled run finishes B before it tests its own tip.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from bisector import text
from bisector.commands.invocation import Invocation, preview
from bisector.commands.spoilers import MOST_VICTIMS, spoilers_of
from bisector.commands.watch import broken_build, changes, sampling, skiplist, trails
from bisector.commands.watch.changes import SuspectedChange, exists, is_traced, point_at
from bisector.commands.watch.metrics import Metrics, is_shift
from bisector.commands.watch.sampling import Sample
from bisector.commands.watch.state import Place, State, Store, TestRecord, opened
from bisector.conclusions import Cleared, Finding, Known, Preview
from bisector.config.config import Config
from bisector.config.identity import method_keys, selection_keys
from bisector.engine.expansion import Expansion, expand
from bisector.engine.session import Session
from bisector.errors import UsageError
from bisector.model import WHOLE_SUITE, Outcome, Point
from bisector.storage.view import JournalView


def watch(
    invocation: Invocation,
    folder: Path,
    commit: str | None,
    driver: str | None,
    write_to: Path | None,
) -> JournalView | Preview:
    """Makes one scheduled run with the state in `folder`.

    `write_to` is the file that --write-skiplist names.
    """
    # An earlier scheduled run may have emptied the skip list.
    config = invocation.configure(commit, outputs=[folder.resolve()], may_be_empty=bool(write_to))
    if config.options.ask:
        raise UsageError("watch runs unattended, so there is nobody to ask; drop --ask")
    if write_to and [file.is_list for file in config.id_files] != [True]:
        raise UsageError("--write-skiplist needs exactly one --tests-from, which is a skip list")
    # A package's last version may be a release candidate, so a package gets its default version.
    listed = [] if config.recipe.driver.package else config.versions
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
    # If the report never reaches the user, the old state makes the next scheduled run repeat it.
    invocation.once_delivered(lambda: store.save(state))
    session = invocation.start(config, "watch", title, carry=store.journal)
    with session.with_question(metric=None):  # metrics are traced later, by `Metrics`
        return _ScheduledRun(session, config, store, state, write_to).run(
            Place(tip.commit, tip.driver)
        )


class _ScheduledRun:
    """Brings the state up to date with the tip, and gathers the findings on the way."""

    def __init__(
        self, session: Session, config: Config, store: Store, state: State, write_to: Path | None
    ) -> None:
        self._write_to = write_to
        self._session = session
        self._journal = session.journal
        self._config = config
        self._sources = config.sources
        self._store = store
        self._state = state
        self._selection, *older_keys = selection_keys(config)
        for record in state.tests.values():
            if record.selection in older_keys:
                record.selection = self._selection
        self._notes = store.notes
        self._findings: list[Finding] = []
        self._newly_broken = False
        self._untested = False  # the tip, or a test that has a record, gave no result
        self._fault = False  # the machine has been blamed
        # A failure at a point that once passed is usually the machine's fault. After a change of
        # the recipe, or with --fresh, it is recorded as a known failure instead.
        is_same_method = state.method in method_keys(config)
        self._may_blame_machine = is_same_method and not config.options.fresh
        self._metrics = Metrics(session, config, state)
        self._expansion: Expansion = {}
        self._samples: dict[str, Sample] = {}

    def run(self, tip: Place) -> JournalView:
        """Finishes any work that was cut short, tests the tip, and concludes the journal."""
        state = self._state
        probes_before = len(self._journal.probes)
        self._notes += self._notes_on_history(tip)
        had_no_state = state.place is None
        state.method = method_keys(self._config)[0]

        resumed = self._place_to_resume()
        places = [resumed, tip] if resumed and resumed != tip else [tip]
        state.pending = places[0]
        self._store.save(state)  # so that even a job that is killed can be resumed
        for place in places:
            if not self._advance_to(place):
                state.pending = place
                break
        else:
            state.pending = None

        finished = state.pending is None
        if not finished and len(self._journal.probes) == probes_before:
            state.pending = None
            self._notes.append(
                "Not one probe ended in time, so the next scheduled run starts afresh at its own "
                "tip. Raise --max-time, or lower the timeout."
            )
        elif not finished:
            self._notes.append("This scheduled run was cut short. The next one goes on from here.")
        return self._conclude(finished=finished, had_no_state=had_no_state)

    def _conclude(self, *, finished: bool, had_no_state: bool) -> JournalView:
        tip_was_tested = finished and not (self._untested or self._fault)
        failing_baseline = self._failing_tests() if had_no_state else []
        self._list_in_notes(
            "These tests fail, and there is no earlier state to say since when", failing_baseline
        )
        return self._session.conclude(
            self._findings,
            finished=finished,
            notes=tuple(self._notes),
            tests=tuple(self._samples),
            known=tuple(self._known_failures()),
            cleared=tuple(self._clear_skip_lists(tip_was_tested=tip_was_tested)),
            newly_broken=self._newly_broken,
            failing_baseline=bool(failing_baseline),
            untested=self._untested or not finished,
            fault=self._fault and not self._newly_broken,
            nights=tuple(self._state.nights),
            timelines=trails.timelines(self._state, list(self._samples)),
        )

    def _known_failures(self) -> Iterator[Known]:
        """Yields the failing tests of this selection for which there is no new finding."""
        reported = {finding.test for finding in self._findings}
        for test, record in self._state.tests.items():
            if (
                record.failing_since
                and record.selection == self._selection
                and test not in reported
            ):
                total = record.total
                yield Known(test, record.failing_since, total.fails, total.runs, record.culprit)

    def _place_to_resume(self) -> Place | None:
        """Returns the tip of a scheduled run that was cut short, if it left runs to go on from."""
        versions = self._config.versions
        place = self._state.pending
        if not place or not exists(self._sources, place):
            return None
        if versions and place.driver not in versions:
            return None
        probes = self._journal.probes_at(point_at(self._sources, place))
        return place if any(probe.observations for probe in probes) else None

    def _notes_on_history(self, tip: Place) -> Iterator[str]:
        """Yields notes on a missing state, a changed recipe or a rewritten branch."""
        state = self._state
        if state.place is None:
            yield "This is the first scheduled run, so it records a baseline."
            return
        if state.method not in method_keys(self._config):
            yield "The recipe has changed. Differences are traced with the new recipe at both ends."
        last = state.place.commit
        if not (last and tip.commit):
            return
        if not exists(self._sources, state.place):
            yield (
                f"The commit of the last scheduled run, {last[:12]}, is gone, as after a "
                "force-push. bisector goes on watching from the new tip."
            )
        elif self._sources.history.merge_base(last, tip.commit) != last:
            yield (
                f"The branch was force-pushed and has lost {last[:12]}. "
                "Differences are traced through the lost commits too."
            )

    def _advance_to(self, place: Place, *, is_fallback: bool = False) -> bool:
        """Tests `place` and brings the state up to it. Returns False if the budget runs out.

        `is_fallback` says that the place stands in for a tip that does not build.
        """
        state = self._state
        point = point_at(self._sources, place)
        if not self._config.selectors:
            self._notes.append("The skip list is empty: there is nothing to watch.")
            return True
        tests = self._tests_at(point)
        skip_listed = self._skip_listed_tests() & set(tests)
        # Clearing a test takes many runs. Unless the list is to be rewritten, they can add up
        # over the nights.
        to_clear = skip_listed if self._write_to else set()
        samples = sampling.sample_tip(
            self._session, point, tests, state.tests, to_clear, self._metrics.wants_run
        )
        if samples is None or not self._journal.probes_at(point):
            return False
        self._samples = samples
        tested = any(sample.tally.runs for sample in samples.values())
        self._untested = is_fallback or not tested
        if tested:
            return self._compare(place, skip_listed)
        build_failed = any(probe.build_failure for probe in self._journal.probes_at(point))
        if build_failed and state.place and not is_fallback:
            return self._handle_broken_build(state.place, place)
        self._findings.append(changes.no_results(self._config, self._journal, point, tests))
        return True

    def _handle_broken_build(self, last: Place, tip: Place) -> bool:
        """Finds what broke the tip's build, and then tests the newest point that does build.

        Returns False if the budget runs out.
        """
        findings = broken_build.trace_build(self._session, self._config, last, tip)
        findings = [f if is_traced(f) else changes.without_culprit(f, "broke") for f in findings]
        self._findings += findings
        if not self._check_machine(findings) and self._is_cut_short():
            return False
        fallback = broken_build.newest_that_builds(self._config, tip, findings)
        if not fallback:
            return True
        label = point_at(self._sources, fallback).label
        self._notes.append(
            f"The tip does not build. The tests ran at {label}, the newest that does."
        )
        return self._advance_to(fallback, is_fallback=True)

    def _compare(self, place: Place, skip_listed: Collection[str]) -> bool:
        """Traces each difference between the samples and the records, and updates the records.

        Returns False if the budget runs out.
        """
        samples = self._samples
        point = point_at(self._sources, place)
        suspicions, news = self._trace_outcomes(place, point, skip_listed)
        findings = [finding for each in news.values() for finding in each]
        machine_at_fault = self._check_machine(findings)

        measured = {} if machine_at_fault else self._metrics.trace(place, samples)
        metric_findings = [finding for each in measured.values() for finding in each]
        shifts = [finding for finding in metric_findings if is_shift(finding)]
        self._findings += findings + shifts

        metric_broke = any(finding.change == "broke" for finding in shifts)
        test_broke = any(
            _is_broken(suspicions[test], each, machine_at_fault) for test, each in news.items()
        )
        self._newly_broken |= metric_broke or test_broke
        # Work on a faulty machine is not left pending: the next scheduled run would reuse its runs.
        if not machine_at_fault and self._is_cut_short(*metric_findings):
            return False

        # The searches have made more runs at the tip.
        self._samples = sampling.samples_at(self._journal, point, samples)
        if machine_at_fault:
            # Record only the tests with a culprit. Both of its sides were seen on this machine,
            # so the machine cannot explain the change.
            traced = [test for test, each in news.items() if any(map(is_traced, each))]
            self._update_records(place, traced, suspicions, news)
            return True
        self._update_records(place, samples, suspicions, news)
        self._metrics.update(place, samples, measured)
        trails.add_night(self._state, place, self._samples, findings + shifts)
        self._state.place = place
        return True

    def _trace_outcomes(
        self, place: Place, point: Point, skip_listed: Collection[str]
    ) -> tuple[dict[str, SuspectedChange], dict[str, list[Finding]]]:
        """Searches for the culprit of each test that seems to have broken or been fixed.

        Returns the suspicions, and the findings for each suspected test.
        """
        suspicions = {
            test: suspicion
            for test, sample in self._samples.items()
            if (suspicion := self._suspicion(test, sample, test in skip_listed))
        }
        news = changes.trace_changes(self._session, self._config, place, suspicions)
        for test, spoilers in self._find_spoilers(point, self._samples, suspicions).items():
            suspicion = SuspectedChange(self._state.tests[test].last, "broke", certain=True)
            suspicions[test] = suspicion
            config = self._config.with_tests_first(spoilers)
            found = changes.trace_changes(self._session, config, place, {test: suspicion})[test]
            news[test] = [replace(finding, needs=spoilers) for finding in found]
        return suspicions, news

    def _is_cut_short(self, *more: Finding) -> bool:
        """Says whether the budget has run out while a finding, or one of `more`, is undecided."""
        undecided = any(finding.verdict == "undecided" for finding in (*self._findings, *more))
        return bool(self._session.stopped_by) and undecided

    def _check_machine(self, findings: list[Finding]) -> bool:
        """Says whether the findings show that the machine is at fault, and notes it once if so."""
        machine_at_fault = self._may_blame_machine and any(
            map(changes.fails_where_it_passed, findings)
        )
        if machine_at_fault and not self._fault:
            self._fault = True
            self._notes.append(
                "A test now fails at the same point at which it passed in an earlier night, so "
                "the machine or the image is at fault, and this scheduled run records nothing. "
                "If the failure is permanent, run watch once with --fresh to record it as known."
            )
        return machine_at_fault

    def _find_spoilers(
        self, point: Point, samples: Mapping[str, Sample], suspected: Collection[str]
    ) -> dict[str, tuple[str, ...]]:
        """For each test that now fails only after certain other tests, returns those others.

        Such a test looks like a flake: it fails in the first run, which has the whole batch, and
        passes when it is repeated without the batch.
        """
        records = self._state.tests
        victims = []
        for test, sample in samples.items():
            never_failed_before = test in records and not records[test].total.fails
            failed_in_batch = sample.results[:1] == [True] and not sample.runs[0].alone
            if never_failed_before and failed_in_batch and test not in suspected:
                victims.append(test)
        tests = list(samples)
        found = {}
        for victim in victims[:MOST_VICTIMS]:
            earlier = tests[: tests.index(victim)]
            if spoilers := spoilers_of(self._session, point, victim, earlier):
                found[victim] = spoilers
        return found

    def _tests_at(self, point: Point) -> list[str]:
        """Returns the tests to run: those that the runner lists, and those that have a record.

        A test with a record runs even if it is not listed, because a module that fails to import
        lists none of its tests.
        """
        self._expansion = expand(self._session, self._config, [point], may_be_empty=True)
        runner = self._config.runner
        records = self._state.tests
        known = [test for test, each in records.items() if each.selection == self._selection]

        # A group that could not be listed appears under its own name. Its known tests run instead.
        known_groups = {group for test in known for group in runner.groups(test)}
        unexpanded = {WHOLE_SUITE, *known_groups} - set(known)
        listed = [
            test for tests in self._expansion.values() for test in tests if test not in unexpanded
        ]

        # Once a group can be listed, the placeholder that stood for its tests needs no record.
        groups = {group for test in listed for group in runner.groups(test) if group != test}
        for placeholder in filter(runner.is_placeholder, groups.intersection(known)):
            del records[placeholder]
        return list(dict.fromkeys([*listed, *(test for test in known if test in records)]))

    def _skip_listed_tests(self) -> set[str]:
        entries = (
            entry for file in self._config.id_files if file.is_list for entry in file.entries
        )
        return {test for entry in entries for test in self._expansion[entry.test]}

    def _failing_tests(self) -> list[str]:
        """Returns the tests that failed at the tip, except those that a skip list expects to."""
        expected = self._skip_listed_tests() if self._samples else set()
        return [t for t, each in self._samples.items() if each.tally.fails and t not in expected]

    def _suspicion(self, test: str, sample: Sample, is_skip_listed: bool) -> SuspectedChange | None:
        """Returns the change that a test's runs at the tip suggest, if they suggest one."""
        record = self._state.tests.get(test)
        tally = sample.tally
        if record is None:
            # The test is newly watched. Only a search can tell whether its failure is new too.
            last_place = self._state.place
            if last_place and tally.fails > 1 and not is_skip_listed:
                return SuspectedChange(last_place, "broke", certain=False)
            return None
        form = None if self._session.question.failure else sampling.new_form(record, sample)
        if form and tally.runs > 1:
            return SuspectedChange(record.last, "broke", certain=True, form=form)
        if not tally.runs or not sampling.has_changed(record, sample):
            return None
        if sampling.has_flipped(record, sample):
            return SuspectedChange(record.last, "broke" if tally.fails else "fixed", certain=True)
        # Only the failure rate has changed, and that may have happened many nights ago.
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
        """Adds the runs at `place` to the tests' records, and notes the tests that stand out."""
        records = self._state.tests
        removed, flaked, silent = [], [], []
        for test in tests:
            sample = self._samples[test]
            if sample.tally.runs:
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
                # Someone chose to skip a test, but a missing result leaves the tip untested.
                self._untested |= test in records and sample.runs[0].outcome is Outcome.NO_RESULT
        self._list_in_notes("Removed or renamed, and no longer followed", removed)
        self._list_in_notes("Failed, but too rarely to blame anything yet", flaked)
        self._list_in_notes("Skipped, or gave no result", silent)

    def _clear_skip_lists(self, *, tip_was_tested: bool) -> Iterator[Cleared]:
        """Yields the skip-list entries that pass now, and rewrites the list if that was asked."""

        def record_if_cleared(test: str) -> TestRecord | None:
            record = self._state.tests.get(test)
            sample = self._samples.get(test)
            passed = sample and sample.tally.runs and not sample.tally.fails
            if not (tip_was_tested and record and passed):
                return None
            return record if sampling.is_cleared(self._session.question, record.streak) else None

        probes = self._journal.probes
        gpu = probes[-1].machine.gpu if probes else ""
        for file in self._config.id_files:
            if not file.is_list:
                continue
            cleared = skiplist.cleared_lines(file, self._expansion, record_if_cleared, gpu)
            yield from cleared.values()
            if self._write_to:
                skiplist.write_without(file, cleared, self._write_to)

    def _list_in_notes(self, heading: str, tests: list[str]) -> None:
        if tests:
            self._notes.append(f"{heading}: {', '.join(text.abridged(tests, 10))}")


def _is_broken(suspicion: SuspectedChange, news: list[Finding], machine_at_fault: bool) -> bool:
    """Says whether a test counts as newly broken, which it can do even without a culprit."""
    if traced := list(filter(is_traced, news)):
        return any(finding.change == "broke" for finding in traced)
    return suspicion.change == "broke" and suspicion.certain and not machine_at_fault
