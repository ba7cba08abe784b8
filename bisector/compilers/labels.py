"""Says in words which compiler makes which parts of a build, for progress lines and reports."""

from collections.abc import Collection

from bisector import text
from bisector.model import LINK, WHOLE_BUILD


def who_makes(compiler: str, parts: Collection[str]) -> str:
    """Returns, say, "when BAD compiles fold.c" or "when BAD compiles 3 files and links"."""
    if WHOLE_BUILD in parts:
        return f"when {compiler} builds everything"
    files = [part for part in parts if part != LINK]
    actions = []
    if files:
        named = files[0] if len(files) == 1 else text.count(len(files), "file")
        actions.append(f"compiles {named}")
    if LINK in parts:
        actions.append("links")
    return f"when {compiler} {' and '.join(actions)}"


def made_by(compiler: str, part: str) -> str:
    """Returns the name of a side in a report, such as "with fold.c compiled by BAD"."""
    if part == LINK:
        return f"with the link made by {compiler}"
    return f"with {part} compiled by {compiler}"
