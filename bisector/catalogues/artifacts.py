"""The commits that someone else has built already."""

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
    commits: frozenset[str] = frozenset()
    are_all_there_is: bool = False  # the recipe cannot build

    def cover(self, point: Point) -> bool:
        """An artifact lacks our patches, and has the dependencies that its commit records."""
        patched = point.patches and not self.are_all_there_is
        is_changed = point.holds or point.reverts or point.in_place or patched
        return point.commit in self.commits and not is_changed

    def rule_out(self, point: Point) -> bool:
        return self.are_all_there_is and not self.cover(point)


def listed_commits(
    repository: Repository, script: str, folder: Path, env: dict[str, str]
) -> frozenset[str]:
    """By the first word of each line. A store may well hold commits that this clone lacks."""
    with waiting("build.prebuilt.list to print the commits"):
        lines = faults.persist(lambda: printed_lines("build.prebuilt.list", script, folder, env))
    names = (f"{line.split()[0]}^{{commit}}" for line in lines)
    found = repository.git("cat-file", "--batch-check", lines=names)
    commits = re.findall(r"(?m)^(\w+) commit ", found)
    if lines and not commits:
        raise UsageError(f"build.prebuilt.list printed no commit of this repository: {lines[0]!r}")
    return frozenset(commits)
