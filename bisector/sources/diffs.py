"""What commits change, as far as the objects at hand tell. Nothing is fetched for this."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from bisector.sources.repository import GitError, Repository, git_bytes

_CHUNK = 250  # commits in one call, which bounds the memory, and what one missing file costs
_MOST_FILES = 300  # the lines of a sweeping commit say nothing about any one test
_INERT_SUFFIXES = "md rst adoc png jpg jpeg gif svg ico pdf mp4 ipynb po".split()  # noqa: SIM905
_PROSE = re.compile(
    rf"(?i)\.({'|'.join(_INERT_SUFFIXES)})$|^docs?/"
    r"|(^|/)(readme|change(s|log)|news|licen[cs]e|authors|contribut\w+|codeowners)(\.txt)?(/|$)"
)
_ASIDE = re.compile(r"^(examples?|benchmarks?)/|(^|/)\.[^/]+(/|$)")  # and the settings of CI
_TEST = re.compile(r"(^|/)(unit)?tests?/|(^|/)(unit)?test_[^/]*$|(_test|Test)s?\.\w+$")
# With these, a hunk's header names the function that it lies in.
_LANGUAGES = {"python": "py pyx", "cpp": "c cc cpp cxx h hh hpp inc cu cuh hip cl", "rust": "rs"}
IDENTIFIER = re.compile(r"[A-Za-z_]\w+")


@dataclass
class Diff:
    """One commit. A merge changes nothing of its own."""

    subject: str = ""
    paths: list[str] = field(default_factory=list)
    lines: dict[str, int] = field(default_factory=dict)  # changed in each source file, if known
    names: set[str] = field(default_factory=set)  # the identifiers on those lines
    functions: set[str] = field(default_factory=set)  # the identifiers in the hunks' headers

    @property
    def sources(self) -> list[str]:
        return list(filter(is_source, self.paths))


def is_prose(path: str) -> bool:
    return bool(_PROSE.search(path))


def is_source(path: str) -> bool:
    """Not documentation, CI settings or tests."""
    return not (is_prose(path) or _ASIDE.search(path) or _TEST.search(path))


def read_diffs(repository: Repository, commits: Sequence[str]) -> dict[str, Diff]:
    """A partial clone may lack the lines, or even the paths. Those stay empty."""
    diffs = {commit: Diff() for commit in commits}
    for start in range(0, len(commits), _CHUNK):
        chunk = commits[start : start + _CHUNK]
        with suppress(GitError):
            for commit, subject, body in _diff_trees(repository, chunk, "--name-only"):
                diffs[commit] = Diff(subject, [path for path in body.split("\n") if path])
            chunk = [c for c in chunk if diffs[c].sources and len(diffs[c].paths) <= _MOST_FILES]
            media = (f":(exclude,icase)*.{suffix}" for suffix in _INERT_SUFFIXES)
            for commit, _, patch in _diff_trees(repository, chunk, "-U0", "-M", "--", *media):
                _read_patch(patch, diffs[commit])
    return diffs


def _read_patch(patch: str, diff: Diff) -> None:
    for section in f"\n{patch}".split("\ndiff --git ")[1:]:
        header, _, hunks = section.partition("\n@@")
        if is_source(path := header.partition("\n")[0].rpartition(" b/")[2]):
            changed = re.findall(r"(?m)^[-+](.*)", hunks)
            diff.lines[path] = len(changed)
            diff.names.update(IDENTIFIER.findall("\n".join(changed)))
            for context in re.findall(r"(?m)^(?:@@)? -\d.*? @@ ([^(\n]*)", hunks):
                diff.functions.update(IDENTIFIER.findall(context)[-1:])


def _diff_trees(
    repository: Repository, commits: Sequence[str], *options: str
) -> Iterator[tuple[str, str, str]]:
    """Each commit's hash, subject and output."""
    with tempfile.TemporaryDirectory() as folder:
        attributes, listed = Path(folder, "attributes"), Path(folder, "commits")
        kinds = ((suffix, name) for name, each in _LANGUAGES.items() for suffix in each.split())
        attributes.write_text("".join(f"*.{suffix} diff={name}\n" for suffix, name in kinds))
        listed.write_text("".join(f"{commit}\n" for commit in commits))
        with listed.open("rb") as stdin:
            output = git_bytes(
                repository.git_dir,
                *("diff-tree", "--stdin", "-r", "--root", "--format=%x00%H %s", *options),
                env={"GIT_DIR": str(repository.git_dir)},
                config={
                    "core.attributesFile": str(attributes),
                    "core.bigFileThreshold": "1m",
                    "core.quotePath": "false",
                },
                stdin=stdin,
            )
    for part in f"\n{output.decode(errors='replace')}".split("\n\0")[1:]:
        headline, _, body = part.partition("\n")
        yield *headline.partition(" ")[::2], body
