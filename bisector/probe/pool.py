"""The workspaces that one machine keeps for repeats, and for later builds to start from."""

import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from threading import Condition
from typing import TypeVar

from bisector.errors import Cancelled
from bisector.model import Point
from bisector.probe.job import Context, Job
from bisector.probe.spares import Spares
from bisector.probe.work_folder import WorkFolder
from bisector.probe.workspace import Workspace
from bisector.recipe.schema import Recipe
from bisector.sources.project import built_against
from bisector.sources.spare import Spare

KEPT_BUILDS = 8  # a search rarely goes back further, and each may take tens of gigabytes
_MARGIN = 1.2  # builds differ in size
T = TypeVar("T")


def surplus_builds(least_recent_first: Sequence[T], needed: Collection[T]) -> list[T]:
    """The builds to delete so that a few are left, and all that are needed."""
    spare = [build for build in least_recent_first if build not in needed]
    return spare[: max(0, len(least_recent_first) - KEPT_BUILDS)]


def _is_other_driver(one: Point, other: Point) -> bool:
    """Or other settings, and nothing else differs."""
    alike = replace(other, driver=one.driver, source=one.source, settings=one.settings)
    return one != other and one == alike


class Pool:
    """Owns the workspaces that no probe is using. Each `claim` is followed by a `release`."""

    def __init__(self, recipe: Recipe) -> None:
        self.idle: list[Workspace] = []  # least recently used first
        self.faulted: set[Workspace] = set()  # a fault struck while they were in use
        self.spares = Spares(recipe)
        self._build = recipe.build
        self._largest_build = 0  # in bytes, by what the disk lost meanwhile
        self._busy: list[Job] = []
        self._changed = Condition()

    def claim(self, job: Job, context: Context) -> Workspace | None:
        """The workspace to use or to start from. Waits for a build that can be shared."""
        for faulted in list(self.faulted):
            context.announce("recovering from a fault")
            recovered = faulted.runtime.recover()
            with self._changed:
                self.faulted.discard(faulted)
                if not recovered and faulted in self.idle:
                    self.idle.remove(faulted)
                    faulted.close()
        with self._changed:
            if self._can_share_soon(job):
                context.announce("waiting for a build that it can share")
            while self._can_share_soon(job):
                if context.cancel.is_set():
                    raise Cancelled
                self._changed.wait(0.1)
            self._busy.append(job)
            if workspace := self._best_start(job):
                self.idle.remove(workspace)
            return workspace

    def retire(self, workspaces: Sequence[Workspace], context: Context) -> None:
        """For those that are in no use, and not idle."""
        for workspace in workspaces:
            context.announce("removing an old build")
            self.spares.add(workspace)

    @contextmanager
    def room_for_a_build(self, folder: WorkFolder, context: Context) -> Iterator[None]:
        """Where the disk has less room than an earlier build took, the oldest builds go."""
        while (free := shutil.disk_usage(folder.path).free) < _MARGIN * self._largest_build:
            if folder.finish_removals():
                continue
            with self._changed:
                self._forget(oldest := self.idle[:1])
            if not oldest:
                break
            context.announce("removing an old build")
            oldest[0].close()
        yield
        self._largest_build = max(self._largest_build, free - shutil.disk_usage(folder.path).free)

    def spare_for(self, workspace: Workspace) -> Spare | None:
        """Files for a new workspace to start from: left over, or of one that is worth little."""
        with self._changed:
            lender = self.spares.lender([w for w in self.idle if w not in self.faulted])
            self._forget([lender] if lender else [])
        if lender:
            self.spares.add(lender)
        return self.spares.take(workspace)

    def _forget(self, workspaces: list[Workspace]) -> None:
        self.idle = [w for w in self.idle if w not in workspaces]
        self.faulted -= set(workspaces)

    def _can_share_soon(self, job: Job) -> bool:
        alike = (other.point for other in self._busy if other.build_key == job.build_key)
        if job.clean:
            return not job.rebuild and any(_is_other_driver(each, job.point) for each in alike)
        return not job.rebuild and any(alike)

    def _best_start(self, job: Job) -> Workspace | None:
        build, idle = self._build, [w for w in self.idle if w not in self.faulted]
        if start := next((w for w in idle if w.point.content == job.start), None):
            return start
        if saved := next((w for w in idle if w.can_start_from(job.start)), None):
            return saved
        same = next((w for w in idle if w.point.has_build_of(job.point)), None)
        if same or job.rebuild or job.prebuilt:
            return same
        if job.clean:  # a build that serves every driver stays clean as it goes to another
            alike = (w for w in idle if w.clean and w.build_key == job.build_key)
            return next((w for w in alike if _is_other_driver(w.point, job.point)), None)
        idle = [w for w in idle if not (w.prebuilt or w.point.without or job.point.without)]
        idle = [
            w for w in idle if w.point.content not in job.reserved or w.build_key == job.build_key
        ]
        if sharing := next((w for w in idle if w.build_key == job.build_key), None):
            return sharing
        against = built_against(job.point, build)
        related = [w for w in idle if built_against(w.point, build) == against]
        related = [w for w in related if w.straight or not job.straight]
        if not (build.incremental or job.incremental) or not related:
            return None
        if related[0].is_cached(job.point):
            return None
        distance = {content: rank for rank, content in enumerate(job.nearest)}
        return min(related, key=lambda w: distance.get(w.point.content, len(distance)))

    def release(self, job: Job, workspace: Workspace | None, context: Context) -> None:
        with self._changed:
            self._busy.remove(job)
            if workspace:
                self.spares.note_use(workspace)
            self.idle += [workspace] if workspace else []
            needed = [w for w in self.idle if w is workspace or w.point.content in job.keep]
            surplus = surplus_builds(self.idle, needed)
            self._forget(surplus)
            self._changed.notify_all()
        self.retire(surplus, context)
