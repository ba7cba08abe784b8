"""Runs one test on the two sides of a culprit, with different contents in one input file."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

from bisector import text
from bisector.config.config import Config
from bisector.engine.session import Session
from bisector.model import Observation, Outcome, Point
from bisector.probe.job import Job


class OutOfBudget(Exception):
    """Shrinking cannot go on, because --max-runs or --max-time has run out."""


def size_of(content: bytes) -> str:
    """Returns a size in words, such as "2 lines (11 bytes)"."""
    return f"{text.count(len(content.splitlines()), 'line')} ({text.count(len(content), 'byte')})"


@dataclass
class Sides:
    """The two sides of a culprit. Each keeps one workspace, which is rebuilt for each input."""

    session: Session
    config: Config
    test: str
    path: str  # of the input, from the root of the checkout
    good: Point
    bad: Point
    builds_interfere: bool  # one side's build replaces what the other's has installed
    _has_checked_rebuild: bool = False

    def point(self, side: Point, content: bytes) -> Point:
        """Returns the point at which a side has this content in the input file."""
        variant = f"with {size_of(content)} of {self.path}"
        if side.variant:
            variant = f"{side.variant}, {variant}"
        return replace(side, input=self.config.sources.input(self.path, content), variant=variant)

    def check_budget(self) -> None:
        """Raises OutOfBudget if no more runs may be made."""
        if self.session.stopped_by:
            raise OutOfBudget

    def runs(self, side: Point, content: bytes, *, clean: bool = False) -> Iterator[Observation]:
        """Yields runs of a side with this input: first the journal's, then new ones on demand.

        A resumed command thus repeats its earlier choices without any runs, up to where it stopped.
        With `clean`, only runs on clean builds count.
        """
        point = self.point(side, content)
        for number in count():
            while len(recorded := self.recorded_runs(point, clean=clean)) <= number:
                self.check_budget()
                self.session.probe_all([self._job(side, point, clean=clean)])
            yield recorded[number]

    def recorded_runs(self, point: Point, *, clean: bool = False) -> list[Observation]:
        """Returns the journal's runs at a point. A build that failed counts as one unbuilt run."""
        only_clean = clean or self._must_be_clean
        runs = []
        for probe in self.session.journal.probes_at(point):
            if only_clean and not probe.clean:
                continue
            if probe.problem:
                runs.append(Observation(self.test, Outcome.UNBUILT, detail=probe.problem))
            else:
                runs += [run for run in probe.observations if run.test == self.test]
        return runs

    def probe_both_at_once(self, content: bytes) -> None:
        """With -j, runs the good side alongside the bad one, in case its result is needed."""
        points = {side: self.point(side, content) for side in (self.bad, self.good)}
        if self.session.free_slots > 1 and not self.builds_interfere:
            self.session.probe_all(
                self._job(side, point, clean=False)
                for side, point in points.items()
                if not self.recorded_runs(point)
            )

    def check_rebuild_in_place(self) -> None:
        """Rebuilds the good side on top of its kept build, once, to show that this works.

        Most inputs of a source file do not compile. Once a rebuild in place has been seen to work,
        such a failure is blamed on the input, and is not checked with a clean build.
        """
        if self._has_checked_rebuild or self._must_be_clean or not self.config.recipe.build.run:
            return
        kept = (build.content for build in self.session.executor.kept)
        of_good_side = (each for each in kept if replace(each, input=None) == self.good.content)
        if start := next(of_good_side, None):
            self._has_checked_rebuild = True
            again = replace(start, commit=self.good.commit, in_place=1)
            self.session.probe_all([Job(again, start=start, incremental=True)])

    @property
    def _must_be_clean(self) -> bool:
        return self.config.recipe.build.incremental is False

    def _job(self, side: Point, point: Point, *, clean: bool) -> Job:
        """Returns the job for one run: on a clean build, or else on top of the side's last one."""
        tests = () if self.config.options.build_only else (self.test,)
        if clean or self._must_be_clean:
            return Job(point, alone=tests, clean=True, straight=True)
        journal = self.session.journal
        built = [probe.point.content for probe in reversed(journal.probes)]  # the latest first
        own = tuple(each for each in built if replace(each, input=None, in_place=0) == side.content)
        others = frozenset(built).difference(own)
        job = Job(point, alone=tests, incremental=True, nearest=own[:1], reserved=others)
        if not (self.builds_interfere or journal.only_straight):
            return job
        # With a `start`, the build runs and installs again, even if it never reads the file.
        start = own[0] if own and own[0] != point.content else None
        return replace(job, straight=True, start=start)
