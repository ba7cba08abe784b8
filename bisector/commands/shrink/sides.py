"""Runs one test on the two sides of a culprit, with other contents in one file."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

from bisector import text
from bisector.config.config import Config
from bisector.engine.session import Session
from bisector.model import Observation, Outcome, Point
from bisector.probe.job import Job


class OutOfBudget(Exception):
    """Another run is needed, and none may be made."""


def size_of(content: bytes) -> str:
    return f"{text.count(len(content.splitlines()), 'line')} ({text.count(len(content), 'byte')})"


@dataclass
class Sides:
    """Each side keeps one workspace, which is moved from one content to the next."""

    session: Session
    config: Config
    test: str
    path: str
    good: Point
    bad: Point
    builds_interfere: bool  # one side's build replaces what the other's has installed
    _has_rebuilt: bool = False

    def point(self, side: Point, content: bytes) -> Point:
        variant = f"{side.variant} with {size_of(content)}".strip()
        return replace(side, input=self.config.sources.input(self.path, content), variant=variant)

    def runs(self, side: Point, content: bytes, *, clean: bool = False) -> Iterator[Observation]:
        """Those in the journal, in their order, and then as many new ones as are taken.

        So a resumed command makes the same choices again, at no cost, up to where it stopped.
        """
        point = self.point(side, content)
        for number in count():
            while len(known := self.known(point, clean=clean)) <= number:
                if self.session.spent:
                    raise OutOfBudget
                self.session.probe_all([self._job(side, point, clean=clean)])
            yield known[number]

    def known(self, point: Point, *, clean: bool = False) -> list[Observation]:
        runs = []
        for probe in self.session.journal.probes_at(point):
            if probe.clean or not (clean or self._must_be_clean):
                unbuilt = Observation(self.test, Outcome.UNBUILT, detail=probe.problem)
                own = [seen for seen in probe.observations if seen.test == self.test]
                runs += [unbuilt] if probe.problem else own
        return runs

    def start_both(self, content: bytes) -> None:
        """With -j, the good side runs meanwhile, in case its result is needed."""
        points = {side: self.point(side, content) for side in (self.bad, self.good)}
        if self.session.free_slots > 1 and not self.builds_interfere:
            new = [(side, point) for side, point in points.items() if not self.known(point)]
            self.session.probe_all([self._job(side, point, clean=False) for side, point in new])

    def rebuild_in_place(self) -> None:
        """Once a build has been seen to work in place, one that fails there needs no clean one."""
        kept = (build.content for build in self.session.executor.kept)
        start = next(
            (each for each in kept if replace(each, input=None) == self.good.content), None
        )
        if (
            start
            and self.config.recipe.build.run
            and not (self._has_rebuilt or self._must_be_clean)
        ):
            self._has_rebuilt = True
            again = replace(start, commit=self.good.commit, in_place=1)
            self.session.probe_all([Job(again, start=start, incremental=True)])

    @property
    def _must_be_clean(self) -> bool:
        return self.config.recipe.build.incremental is False

    def _job(self, side: Point, point: Point, *, clean: bool) -> Job:
        tests = () if self.config.options.build_only else (self.test,)
        if clean or self._must_be_clean:
            return Job(point, alone=tests, clean=True, straight=True)
        journal = self.session.journal
        built = [probe.point.content for probe in reversed(journal.probes)]
        own = tuple(each for each in built if replace(each, input=None, in_place=0) == side.content)
        others = frozenset(built).difference(own)
        job = Job(point, alone=tests, incremental=True, nearest=own[:1], reserved=others)
        if not (self.builds_interfere or journal.only_straight):
            return job
        # With a `start`, the build runs and installs again, even if it never reads the file.
        start = own[0] if own and own[0] != point.content else None
        return replace(job, straight=True, start=start)
