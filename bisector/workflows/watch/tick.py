"""One tick: test the tip, compare with what is known, trace what changed, and store the outcome."""

from collections.abc import Iterator
from pathlib import Path

from bisector import text
from bisector.errors import UsageError
from bisector.journal import Record
from bisector.model import WHOLE_SUITE, Cleared, Finding, Known, Outcome, Point, Preview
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
        self._notes = store.notes
        self._findings: list[Finding] = []
        self._newly_broken = False
        self._leaves: dict[str, tuple[str, ...]] = {}
        self._samples: dict[str, Sample] = {}

    def run(self, tip: Place, write_to: Path | None) -> Record:
        state = self._state
        self._notes += self._upheavals(tip)
        state.method = self._plan.method()
        earlier = [state.pending] if state.pending and exists(self._plan, state.pending) else []
        finished = all(self._advance(place) for place in dict.fromkeys([*earlier, tip]))
        if not finished:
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
                if each.failing_since and test not in in_the_news
            ),
            cleared=tuple(self._clear_skip_lists(write_to)),
            newly_broken=self._newly_broken,
        )
        if finished:
            self._store.journal.unlink(missing_ok=True)
        return record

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
                "Differences are traced through the fork."
            )

    def _advance(self, place: Place) -> bool:
        """Bring the state to `place`. If the budget runs out first, only `pending` changes."""
        state, session, point = self._state, self._session, point_at(self._plan, place)
        state.pending = place
        self._store.save(state)
        tests = self._tests_at(point)
        samples = sampling.sample_tip(
            session, point, tests, state.tests, self._skipped_tests() & {*tests}
        )
        if samples is None or not session.probes_at(point):
            return False
        self._samples = samples

        if any(sample.tally.runs for sample in samples.values()):
            suspicions = {
                t: s for t, sample in samples.items() if (s := self._suspicion(t, sample))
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
        state.pending = None
        state.selection = text.digest(self._plan.selectors)
        self._store.save(state)
        return True

    def _tests_at(self, point: Point) -> list[str]:
        """Known tests run even if unlisted: a module that fails to import lists nothing."""
        state = self._state
        self._leaves = leaves.expand(self._session, [point])
        known = list(state.tests) if state.selection == text.digest(self._plan.selectors) else []
        groups = {test.partition(mark)[0] for test in known for mark in ("::", "[")}
        unexpanded = {WHOLE_SUITE, *groups} - set(known)
        listed = (leaf for each in self._leaves.values() for leaf in each if leaf not in unexpanded)
        return list(dict.fromkeys([*listed, *known]))

    def _skipped_tests(self) -> set[str]:
        entries = (entry for file in self._plan.id_files if file.is_list for entry in file.entries)
        return {leaf for entry in entries for leaf in self._leaves[entry.test]}

    def _suspicion(self, test: str, sample: Sample) -> Suspicion | None:
        standing, tally, last_tick = self._state.tests.get(test), sample.tally, self._state.place
        if standing is None:  # newly watched: is its failure new too?
            is_news = tally.fails > 1 and not any(file.is_list for file in self._plan.id_files)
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
        earlier, kept = self._state.tests, {}
        removed, flaked, silent = [], [], []
        for test, sample in self._samples.items():
            if sample.runs and sample.runs[0].outcome is Outcome.NO_RESULT:
                silent.append(test)
            if sample.tally.runs:
                new = kept[test] = standings.updated(
                    earlier.get(test), place, sample, news.get(test, []), traced=test in suspicions
                )
                if sampling.is_cleared(self._session, new.streak):
                    new.failing_since = new.culprit = None
                if sample.tally.fails and not new.failing_since:
                    flaked.append(test)
            elif all(run.outcome is Outcome.ABSENT for run in sample.runs):
                removed.append(test)
            elif test in earlier:
                kept[test] = earlier[test]
        self._state.tests = kept
        self._list_in_notes("Removed or renamed, and no longer followed", removed)
        self._list_in_notes("Failed, but too rarely to blame anything yet", flaked)
        self._list_in_notes("No result in this tick", silent)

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

    def _clear_skip_lists(self, write_to: Path | None) -> Iterator[Cleared]:
        def proven(test: str) -> Standing | None:
            standing, sample = self._state.tests.get(test), self._samples.get(test)
            if not (standing and sample and sample.tally.runs) or sample.tally.fails:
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
