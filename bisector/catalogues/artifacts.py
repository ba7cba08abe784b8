"""Prebuilt artifacts: builds that exist already, such as CI's, and that save us from building."""

import re
from dataclasses import dataclass
from pathlib import Path

from bisector import faults
from bisector.catalogues.versions import printed_lines
from bisector.errors import UsageError
from bisector.model import Point
from bisector.progress import waiting
from bisector.sources.repository import Repository


@dataclass(frozen=True)
class Artifacts:
    """The commits for which the recipe's `build.prebuilt` can fetch a finished build."""

    commits: frozenset[str] = frozenset()  # full hashes
    cannot_build: bool = False  # the recipe has no `build.run`, so nothing else can be built

    def cover(self, point: Point) -> bool:
        """Returns whether an artifact can take the place of building this point.

        An artifact was built from the plain commit, so it does not fit a point that changes the
        sources or the dependencies. Patches are overlooked if there is no other way to get a build.
        """
        needs_patches = point.patches and not self.cannot_build
        needs_own_build = point.holds or point.reverts or point.in_place or needs_patches
        return point.commit in self.commits and not needs_own_build

    def rule_out(self, point: Point) -> bool:
        """Returns whether the point is untestable: no artifact fits, and we cannot build."""
        return self.cannot_build and not self.cover(point)


def listed_commits(
    repository: Repository, script: str, folder: Path, env: dict[str, str]
) -> frozenset[str]:
    """Runs `build.prebuilt.list`, and returns the full hashes of the commits that it prints.

    The first word of each line names a commit. Unknown names are ignored, because an artifact
    store may well hold commits that this clone lacks.
    """
    with waiting("build.prebuilt.list to print the commits"):
        lines = faults.retry_on_fault(
            lambda: printed_lines("build.prebuilt.list", script, folder, env)
        )
    names = (f"{line.split()[0]}^{{commit}}" for line in lines)
    found = repository.git("cat-file", "--batch-check", lines=names)
    # git prints "<hash> commit <size>" for a commit that it has, and otherwise "<name> missing".
    commits = re.findall(r"(?m)^(\w+) commit ", found)
    if lines and not commits:
        raise UsageError(f"build.prebuilt.list printed no commit of this repository: {lines[0]!r}")
    return frozenset(commits)
