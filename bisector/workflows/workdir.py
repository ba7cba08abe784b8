"""Matches pytest IDs that were written from another folder to the recipe's `workdir`."""

import os
from collections.abc import Collection
from pathlib import PurePosixPath

from bisector.errors import UsageError
from bisector.model import Point
from bisector.runners.pytest import file_of
from bisector.runners.selection import is_pattern
from bisector.workflows.plan import Plan


def from_workdir(plan: Plan, point: Point) -> dict[str, str]:
    """Each selector, and how the runner must be given it."""
    if plan.recipe.test.runner != "pytest" or plan.options.build_only:
        return {selector: selector for selector in plan.selectors}
    workdir = PurePosixPath(os.path.normpath(plan.recipe.test.workdir))
    files = map(PurePosixPath, plan.sources.python_files(point))
    below = [file.relative_to(workdir) for file in files if file.is_relative_to(workdir)]
    known = {str(path) for file in below for path in (file, *file.parents[:-1])}

    paths = {selector: file_of(selector).partition(" -")[0] for selector in plan.selectors}
    matched = {path: _match(path, workdir.parts, known) for path in set(paths.values())}
    return {selector: matched[path] + selector[len(path) :] for selector, path in paths.items()}


def _match(written: str, workdir: tuple[str, ...], known: Collection[str]) -> str:
    path = PurePosixPath(written.replace("\\", "/"))
    if is_pattern(written):
        return written
    if len(path.parts) < 2 and path.suffix != ".py":
        return str(path) if str(path) in known else written
    tails = ["/".join(path.parts[start:]) for start in range(1, len(path.parts))]
    from_above = [
        tail
        for length, tail in enumerate(tails, 1)
        if workdir and path.parts[:length][-len(workdir) :] == workdir[-length:]
    ]
    if existing := [each for each in (str(path), *from_above) if each in known]:
        return existing[0]
    from_below = sorted(each for each in known if each.endswith(f"/{path}"))
    if len(from_below) > 1:
        raise UsageError(f"{written} is ambiguous; give one of: {', '.join(from_below[:10])}")
    # From another checkout, such as CI's. A file's bare name is too little to go by.
    from_elsewhere = [
        tail for tail in tails if tail in known and ("/" in tail or path.is_absolute())
    ]
    return [*from_below, *from_above, *from_elsewhere, str(path)][0]
