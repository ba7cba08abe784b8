"""Keeps one machine's built workspaces, for repeats and for later builds to start from.

For each job, the pool picks the workspace that saves the most work. Say that it holds builds of
commits 10 and 40. A job for commit 40 gets that build as it is. An incremental job for commit 35
gets the build of 40 to build on top of, and a job that needs a clean build of 35 gets nothing.
"""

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
_DISK_MARGIN = 1.2  # the next build may be larger than the largest so far
T = TypeVar("T")


def surplus_builds(least_recent_first: Sequence[T], needed: Collection[T]) -> list[T]:
    """Returns the builds to delete so that `KEPT_BUILDS` are left, or more if more are needed."""
    unneeded = [build for build in least_recent_first if build not in needed]
    return unneeded[: max(0, len(least_recent_first) - KEPT_BUILDS)]


def _differ_only_in_driver(one: Point, other: Point) -> bool:
    """Whether the points differ in their driver or their settings, and in nothing else."""
    alike = replace(other, driver=one.driver, source=one.source, settings=one.settings)
    return one != other and one == alike


class Pool:
    """Owns the workspaces that no probe is using. Each `claim` is followed by a `release`."""

    def __init__(self, recipe: Recipe) -> None:
        self.idle: list[Workspace] = []  # least recently used first
        self.faulted: set[Workspace] = set()  # a fault struck while they were in use
        self.spares = Spares(recipe)
        self._build = recipe.build
        self._largest_build = 0  # in bytes, measured as the free space that a build took
        self._busy: list[Job] = []  # the jobs between their `claim` and their `release`
        self._changed = Condition()  # guards the lists, and is notified at each release

    def claim(self, job: Job, context: Context) -> Workspace | None:
        """Takes the best workspace for the job out of the pool, or returns None if none helps.

        If another probe is making a build that the job can share, this waits for that build.
        """
        self._recover_faulted(context)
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
        """Shuts down workspaces that have left the pool. Their files may serve a new checkout."""
        for workspace in workspaces:
            context.announce("removing an old build")
            self.spares.add(workspace)

    @contextmanager
    def room_for_a_build(self, folder: WorkFolder, context: Context) -> Iterator[None]:
        """Deletes the oldest builds until the disk has room for the one that the block makes."""
        while (free := shutil.disk_usage(folder.path).free) < _DISK_MARGIN * self._largest_build:
            if folder.finish_removals():
                continue
            with self._changed:
                oldest = self.idle[:1]
                self._forget(oldest)
            if not oldest:
                break
            context.announce("removing an old build")
            oldest[0].close()
        yield
        used = free - shutil.disk_usage(folder.path).free
        self._largest_build = max(self._largest_build, used)

    def spare_for(self, workspace: Workspace) -> Spare | None:
        """Returns a used folder that saves the new workspace a full checkout, if there is one."""
        with self._changed:
            lender = self.spares.choose_lender(self._usable())
            self._forget([lender] if lender else [])
        if lender:
            self.spares.add(lender)
        return self.spares.take(workspace)

    def release(self, job: Job, workspace: Workspace | None, context: Context) -> None:
        """Ends the job's claim, keeps its workspace, and retires the builds that are surplus."""
        with self._changed:
            self._busy.remove(job)
            if workspace:
                self.spares.note_use(workspace)
                self.idle.append(workspace)
            needed = [w for w in self.idle if w is workspace or w.point.content in job.keep]
            surplus = surplus_builds(self.idle, needed)
            self._forget(surplus)
            self._changed.notify_all()
        self.retire(surplus, context)

    def _recover_faulted(self, context: Context) -> None:
        """Revives the runtimes that a fault struck, and drops the workspaces that are lost."""
        for faulted in list(self.faulted):
            context.announce("recovering from a fault")
            recovered = faulted.runtime.recover()
            with self._changed:
                self.faulted.discard(faulted)
                if not recovered and faulted in self.idle:
                    self.idle.remove(faulted)
                    faulted.close()

    def _usable(self) -> list[Workspace]:
        return [w for w in self.idle if w not in self.faulted]

    def _forget(self, workspaces: list[Workspace]) -> None:
        self.idle = [w for w in self.idle if w not in workspaces]
        self.faulted -= set(workspaces)

    def _can_share_soon(self, job: Job) -> bool:
        """Whether a probe under way has a build that this job could use once it is released."""
        if job.rebuild:
            return False
        alike = [other.point for other in self._busy if other.build_key == job.build_key]
        if job.clean:
            return any(_differ_only_in_driver(point, job.point) for point in alike)
        return bool(alike)

    def _best_start(self, job: Job) -> Workspace | None:
        """Returns the idle workspace that needs the least work to reach the job's point."""
        idle = self._usable()
        if asked_for := next((w for w in idle if w.point.content == job.start), None):
            return asked_for
        if with_saved_copy := next((w for w in idle if w.can_start_from(job.start)), None):
            return with_saved_copy
        if same := next((w for w in idle if w.point.has_build_of(job.point)), None):
            return same
        if job.rebuild or job.prebuilt:
            return None
        if job.clean:  # a build that serves every driver stays clean as it goes to another
            alike = (w for w in idle if w.clean and w.build_key == job.build_key)
            return next((w for w in alike if _differ_only_in_driver(w.point, job.point)), None)
        movable = [w for w in idle if _may_move(w, job)]
        if sharing := next((w for w in movable if w.build_key == job.build_key), None):
            return sharing
        return self._nearest_to_build_on(movable, job)

    def _nearest_to_build_on(self, movable: list[Workspace], job: Job) -> Workspace | None:
        """Returns the workspace in which an incremental build would have the least to do."""
        # A build system notices changed files, but not a changed driver or changed packages.
        against = built_against(job.point, self._build)
        related = [w for w in movable if built_against(w.point, self._build) == against]
        if job.straight:
            related = [w for w in related if w.straight]
        if not (self._build.incremental or job.incremental) or not related:
            return None
        if related[0].is_cached(job.point):  # a clean build from the cache is better
            return None
        distance = {content: rank for rank, content in enumerate(job.nearest)}
        return min(related, key=lambda w: distance.get(w.point.content, len(distance)))


def _may_move(workspace: Workspace, job: Job) -> bool:
    """Whether the workspace may go to the job's point. Artifacts and controls never do."""
    if workspace.prebuilt or workspace.point.without or job.point.without:
        return False
    return workspace.point.content not in job.reserved or workspace.build_key == job.build_key
