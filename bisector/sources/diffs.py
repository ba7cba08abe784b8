"""Reads what commits change, from the objects that are already here. Nothing is fetched."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from bisector.sources.repository import GitError, Repository, git_bytes

_COMMITS_PER_CALL = 250  # limits the memory, and how many diffs one missing file spoils
_MOST_FILES = 300  # the lines of a commit with more files say nothing about any one test
_NON_CODE_SUFFIXES = "md rst adoc png jpg jpeg gif svg ico pdf mp4 ipynb po".split()  # noqa: SIM905
# Documentation and media, such as docs/conf.py, logo.png or CHANGELOG.txt.
_PROSE = re.compile(
    rf"(?i)\.({'|'.join(_NON_CODE_SUFFIXES)})$|^docs?/"
    r"|(^|/)(readme|change(s|log)|news|licen[cs]e|authors|contribut\w+|codeowners)(\.txt)?(/|$)"
)
# Examples, benchmarks and hidden files, such as the settings of CI in .github/.
_AUXILIARY = re.compile(r"^(examples?|benchmarks?)/|(^|/)\.[^/]+(/|$)")
# Tests, such as tests/util.py, test_dot.py, dot_test.cc or DotTests.java.
_TEST = re.compile(r"(^|/)(unit)?tests?/|(^|/)(unit)?test_[^/]*$|(_test|Test)s?\.\w+$")
# The suffixes for each of git's diff drivers, with which a hunk's header names its function.
_LANGUAGES = {"python": "py pyx", "cpp": "c cc cpp cxx h hh hpp inc cu cuh hip cl", "rust": "rs"}
# A name of two characters or more.
IDENTIFIER = re.compile(r"[A-Za-z_]\w+")
# Captures "def dot" from the hunk header "@@ -10,2 +10,3 @@ def dot(a, b):".
_HUNK_CONTEXT = re.compile(r"(?m)^(?:@@)? -\d.*? @@ ([^(\n]*)")


@dataclass
class Diff:
    """A summary of what one commit changes. For a merge it is empty."""

    subject: str = ""
    paths: list[str] = field(default_factory=list)
    lines: dict[str, int] = field(default_factory=dict)  # how many changed in each source file
    names: set[str] = field(default_factory=set)  # the identifiers on the changed lines
    functions: set[str] = field(default_factory=set)  # the names in the hunks' headers

    @property
    def sources(self) -> list[str]:
        return list(filter(is_source, self.paths))


def is_prose(path: str) -> bool:
    """Returns whether the path is documentation or media."""
    return bool(_PROSE.search(path))


def is_source(path: str) -> bool:
    """Returns whether the path is the project's own code: no document, example, CI file or test."""
    return not (is_prose(path) or _AUXILIARY.search(path) or _TEST.search(path))


def read_diffs(repository: Repository, commits: Sequence[str]) -> dict[str, Diff]:
    """Returns the diff of each commit, by its hash.

    A partial clone may lack the changed lines, or even the paths. Those fields then stay empty.
    """
    diffs = {commit: Diff() for commit in commits}
    for start in range(0, len(commits), _COMMITS_PER_CALL):
        chunk = commits[start : start + _COMMITS_PER_CALL]
        with suppress(GitError):
            for commit, subject, body in _diff_trees(repository, chunk, "--name-only"):
                diffs[commit] = Diff(subject, [path for path in body.split("\n") if path])
            worth_reading = [
                commit
                for commit in chunk
                if diffs[commit].sources and len(diffs[commit].paths) <= _MOST_FILES
            ]
            exclusions = (f":(exclude,icase)*.{suffix}" for suffix in _NON_CODE_SUFFIXES)
            options = "-U0", "-M", "--", *exclusions
            for commit, _, patch in _diff_trees(repository, worth_reading, *options):
                _read_patch(patch, diffs[commit])
    return diffs


def _read_patch(patch: str, diff: Diff) -> None:
    """Fills in the lines, names and functions of `diff` from the source files in a patch."""
    for section in f"\n{patch}".split("\ndiff --git ")[1:]:
        header, _, hunks = section.partition("\n@@")
        path = header.partition("\n")[0].rpartition(" b/")[2]  # from "a/old.c b/new.c"
        if is_source(path):
            changed = re.findall(r"(?m)^[-+](.*)", hunks)
            diff.lines[path] = len(changed)
            diff.names.update(IDENTIFIER.findall("\n".join(changed)))
            for context in _HUNK_CONTEXT.findall(hunks):
                diff.functions.update(IDENTIFIER.findall(context)[-1:])


def _diff_trees(
    repository: Repository, commits: Sequence[str], *options: str
) -> Iterator[tuple[str, str, str]]:
    """Runs `git diff-tree` on the commits, and yields the hash, subject and output of each."""
    with tempfile.TemporaryDirectory() as folder:
        attributes = Path(folder, "attributes")
        rules = (
            f"*.{suffix} diff={language}\n"
            for language, suffixes in _LANGUAGES.items()
            for suffix in suffixes.split()
        )
        attributes.write_text("".join(rules))
        listed = Path(folder, "commits")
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
        commit, _, subject = headline.partition(" ")
        yield commit, subject, body
