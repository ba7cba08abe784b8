"""One tick: test the tip, compare with what is known, trace what changed, and store the outcome."""

from collections.abc import Iterator
from pathlib import Path

from bisector import text
from bisector.errors import UsageError
from bisector.journal import Record
from bisector.model import WHOLE_SUITE, Cleared, Finding, Known, Outcome, Point, Preview
from bisector.runners.pytest import file_of
from bisector.workflows import leaves
from bisector.workflows.evidence import Evidence
from bisector.workflows.plan import Plan
from bisector.workflows.session import Session
from bisector.workflows.watch import sampling, skiplist, standings
from bisector.workflows.watch.changes import Suspicion, exists, point_at, trace_changes
from bisector.workflows.watch.sampling import Sample
from bisector.workflows.watch.state import Place, Standing, State, Store, opened


def watch(
    plan: Plan, folder: Path, commit: str | None, driver: str | None, write_to: Path | None
) -> Record | Preview:
    if plan.recipe.test.metric:
        raise UsageError(
            "watch follows passes and failures; search a metric with `commits` or `drivers`"
        )
    if write_to and [file.is_list for file in plan.id_files] != [True]:
        raise UsageError(
            "--write-skiplist needs exactly one --tests-from, and it must be a skip list"
        )
    revision = plan.revision(commit)
    newest = plan.driver(driver or (plan.versions[-1] if plan.versions else None))
    tip = plan.sources.point(revision, newest)
    title = f"watch at {tip.label}"
    if plan.options.dry_run:
        return leaves.preview(plan, title, tip, 1)

    with opened(folder) as store:
        state = store.load()
        if plan.options.fresh:
            state.pending = None
        if not state.pending:
            store.journal.unlink(missing_ok=True)
        with Session(plan, "watch", title, (), carry=store.journal) as session:
            return _Tick(session, store, state).run(Place(tip.commit, tip.driver), write_to)


class _Tick:
    def __init__(self, session: Session, store: Store, state: State) -> None:
        self._session = session
        self._plan = session.plan
        self._store = store
        self._state = state
        self._selection = text.digest(self._plan.selectors)[:8]
        self._notes = store.notes
        self._findings: list[Finding] = []
        self._newly_broken = False
        self._leaves: dict[str, tuple[str, ...]] = {}
        self._samples: dict[str, Sample] = {}

    def run(self, tip: Place, write_to: Path | None) -> Record:
        state, probes = self._state, len(self._session.record.probes)
        self._notes += self._upheavals(tip)
        state.method = self._plan.method()
        places = list(dict.fromkeys([*self._unfinished(), tip]))
        # Nothing else is saved before it has been reported, so that a kill loses no news.
        state.pending = places[0]
        self._store.save(state)
        state.pending = next((place for place in places if not self._advance(place)), None)
        finished = state.pending is None
        if not finished and len(self._session.record.probes) == probes:
            state.pending = None
            self._notes.append(
                "Not one probe ended in time, so the next tick starts afresh at its own tip. "
                "Raise --max-time, or lower the timeout."
            )
        elif not finished:
            self._notes.append("The tick was cut short. The next one goes on from here.")
        in_the_news = {finding.test for finding in self._findings}
        record = self._session.conclude(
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
            cleared=tuple(self._clear_skip_lists(write_to, tip_was_tested=finished)),
            newly_broken=self._newly_broken,
        )
        self._store.save(state)
        if state.pending is None:
            self._store.journal.unlink(missing_ok=True)
        return record

    def _unfinished(self) -> list[Place]:
        """The place of a tick that was cut short, if there is work to go on from."""
        plan, place = self._plan, self._state.pending
        if not place or not exists(plan, place):
            return []
        if plan.versions and place.driver not in plan.versions:
            return []
        probes = self._session.probes_at(point_at(plan, place))
        return [place] if any(probe.observations for probe in probes) else []

    def _upheavals(self, tip: Place) -> Iterator[str]:
        state, plan = self._state, self._plan
        if state.place is None:
            yield "This is the first tick: it records a baseline."
            return
        if state.method != plan.method():
            yield "The recipe has changed. Differences are traced with the new recipe at both ends."
        last = state.place.commit
        if not (last and tip.commit):
            return
        if not exists(plan, state.place):
            yield (
                f"The last tick's commit, {last[:12]}, is gone, as after a force-push. "
                "Watching goes on from here."
            )
        elif plan.sources.history.merge_base(last, tip.commit) != last:
            yield (
                f"The branch was force-pushed and has lost {last[:12]}. "
                "Differences are traced through the lost commits too."
            )

    def _advance(self, place: Place) -> bool:
        """Bring the state to `place`. False if the budget runs out first."""
        state, session, point = self._state, self._session, point_at(self._plan, place)
        if not self._plan.selectors:
            self._notes.append("The skip list is empty: there is nothing to watch.")
            return True
        tests = self._tests_at(point)
        skipped = self._skipped_tests() & {*tests}
        samples = sampling.sample_tip(session, point, tests, state.tests, skipped)
        if samples is None or not session.probes_at(point):
            return False
        self._samples = samples

        if any(sample.tally.runs for sample in samples.values()):
            suspicions = {
                test: suspicion
                for test, sample in samples.items()
                if (suspicion := self._suspicion(test, sample, test in skipped))
            }
            news = trace_changes(session, place, suspicions)
            self._findings += [finding for each in news.values() for finding in each]
            self._newly_broken |= any(
                _is_broken(suspicions[test], each) for test, each in news.items()
            )
            if session.spent and any(finding.verdict == "undecided" for finding in self._findings):
                return False
            self._samples = sampling.samples_at(session, point, tests)
            self._update_standings(place, suspicions, news)
            state.place, state.unbuilt = place, False
        else:
            self._report_no_results(point, tests)
        return True

    def _tests_at(self, point: Point) -> list[str]:
        """Known tests run even if unlisted: a module that fails to import lists nothing."""
        self._leaves = leaves.expand(self._session, [point])
        known = [t for t, each in self._state.tests.items() if each.selection == self._selection]
        groups = {test.partition(mark)[0] for test in known for mark in ("::", "[")}
        unexpanded = {WHOLE_SUITE, *groups} - set(known)
        listed = [leaf for each in self._leaves.values() for leaf in each if leaf not in unexpanded]
        imports_now = {file_of(leaf) for leaf in listed if "::" in leaf}.intersection(known)
        for module in imports_now:
            del self._state.tests[module]
        return [test for test in dict.fromkeys([*listed, *known]) if test not in imports_now]

    def _skipped_tests(self) -> set[str]:
        entries = (entry for file in self._plan.id_files if file.is_list for entry in file.entries)
        return {leaf for entry in entries for leaf in self._leaves[entry.test]}

    def _suspicion(self, test: str, sample: Sample, skipped: bool) -> Suspicion | None:
        standing, tally, last_tick = self._state.tests.get(test), sample.tally, self._state.place
        if standing is None:  # newly watched: is its failure new too?
            is_news = tally.fails > 1 and not skipped
            return Suspicion(last_tick, "broke", certain=False) if is_news and last_tick else None
        if not tally.runs or not sampling.has_changed(standing, sample):
            return None
        if sampling.looks_steady(standing, sample):
            return Suspicion(standing.last, "broke" if tally.fails else "fixed", certain=True)
        worse = standing.recent.plus(tally).rate > standing.settled.rate
        since = standing.start if exists(self._plan, standing.start) else standing.last
        return Suspicion(since, "broke" if worse else "fixed", certain=False)

    def _update_standings(
        self, place: Place, suspicions: dict[str, Suspicion], news: dict[str, list[Finding]]
    ) -> None:
        records = self._state.tests
        removed, flaked, silent = [], [], []
        for test, sample in self._samples.items():
            if sample.tally.runs:
                new = records[test] = standings.updated(
                    records.get(test), place, sample, news.get(test, []), traced=test in suspicions
                )
                new.selection = self._selection
                if sampling.is_cleared(self._session, new.streak):
                    new.failing_since = new.culprit = None
                if sample.tally.fails and not new.failing_since:
                    flaked.append(test)
            elif all(run.outcome is Outcome.ABSENT for run in sample.runs):
                records.pop(test, None)
                removed.append(test)
            elif test in records or sample.runs[0].outcome is Outcome.NO_RESULT:
                silent.append(test)
        self._list_in_notes("Removed or renamed, and no longer followed", removed)
        self._list_in_notes("Failed, but too rarely to blame anything yet", flaked)
        self._list_in_notes("Skipped, or gave no result", silent)

    def _report_no_results(self, point: Point, tests: list[str]) -> None:
        state, evidence = self._state, Evidence(self._session)
        test = tests[0] if tests else WHOLE_SUITE
        obstacle = evidence.obstacle(point, test)
        self._findings.append(
            Finding(
                test,
                "untestable",
                "commits" if point.commit else "drivers",
                f"untestable: no test gives a result at {point.label}",
                commit=point.commit,
                driver=point.driver,
                notes=("`bisector commits --build-only` finds where a build broke.",),
                excerpt=obstacle.detail if obstacle else "the runner lists no tests",
                logs=self._session.probes_at(point)[-1].logs,
                reproduce=evidence.reproduce(point, test),
            )
        )
        self._newly_broken |= not state.unbuilt
        state.unbuilt = True

    def _clear_skip_lists(
        self, write_to: Path | None, *, tip_was_tested: bool
    ) -> Iterator[Cleared]:
        def proven(test: str) -> Standing | None:
            standing, sample = self._state.tests.get(test), self._samples.get(test)
            if (
                not (tip_was_tested and standing and sample and sample.tally.runs)
                or sample.tally.fails
            ):
                return None
            return standing if sampling.is_cleared(self._session, standing.streak) else None

        probes = self._session.record.probes
        for file in (file for file in self._plan.id_files if file.is_list):
            cleared = skiplist.cleared_lines(
                file, self._leaves, proven, probes[-1].machine.gpu if probes else ""
            )
            yield from cleared.values()
            if write_to:
                skiplist.write_without(file, cleared, write_to)

    def _list_in_notes(self, heading: str, tests: list[str]) -> None:
        if tests:
            self._notes.append(f"{heading}: {', '.join(text.abridged(tests, 10))}")


def _is_broken(suspicion: Suspicion, news: list[Finding]) -> bool:
    traced = any(finding.verdict in ("found", "range") for finding in news)
    return suspicion.change == "broke" and (traced or suspicion.certain)
