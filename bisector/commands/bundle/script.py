"""The script of a bundle, which runs the good side and the bad side of each finding.

Users' text goes into it only through shlex, and never into a comment.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bisector import redaction, text
from bisector.catalogues.mix import REST_OF_IMAGE
from bisector.commands.bundle.contents import BundleContents
from bisector.findings import advice
from bisector.model import Finding, Point, Side
from bisector.storage.view import JournalView

SCRIPT = "show.sh"
_INSIDE_COMPILERS = "compiler", "passes"  # `run` has no options for the points of these

_START = """\
#!/bin/sh
# Shows the good side and the bad side of each finding in report.md. It needs bisector on the PATH.
# The exit status is 0 if every side was run, whatever its tests did.
set -eu
bundle=$(CDPATH= cd -- "$(dirname -- "$0")" && pwd)
status=0
say() { printf '%s\\n' "$@"; }
show() { "$@" || [ $? -eq 1 ] || status=2; }
command -v bisector >/dev/null || { say 'bisector is not on the PATH.' >&2; exit 2; }
"""
_IN_A_CLONE = """\
git rev-parse --git-dir >/dev/null || { say 'Run this in a clone of the repository.' >&2; exit 2; }
"""
_OVERLAYS = """
# The overlays go into a commit on no branch, so your files, index and branches stay as they are.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
lay() {{
    blob=$(git hash-object -w --stdin <"$bundle/overlay/$2")
    GIT_INDEX_FILE=$scratch/index git update-index --add --cacheinfo "$1" "$blob" "$2"
}}
cd "./$(git rev-parse --show-cdup)"
{files}
tree=$(GIT_INDEX_FILE=$scratch/index git write-tree)
overlay=$(git -c user.name=bisector -c user.email=none commit-tree -m Overlays "$tree")
"""
_SCRUBBED = b"******"  # what a search leaves of a secret in its logs
_ITS_ID = r"""sed -n 's/^ *"id": "\(.*\)",$/\1/p'"""  # from a JSON report


class _CannotRun(Exception):
    """Why `bisector run` cannot stand for a side."""


class ShowScript:
    """It adds the lists of an `env` search to the contents, as its commands come to need them."""

    def __init__(self, search: JournalView, contents: BundleContents) -> None:
        self._search, self._contents = search, contents
        self._options = search.call.options if search.call else {}
        self.gaps: list[str] = []  # what it cannot show
        self.shows_a_side = False

    def write(self, findings: Sequence[Finding]) -> str:
        alike: dict[object, list[Finding]] = {}
        for finding in findings:
            points = [side and side.point for side in (finding.before, finding.after)]
            # A test that needs others to run first would be spoilt by more company.
            alone = any(point and point.after is not None for point in points) and finding.test
            alike.setdefault((finding.summary, *points, alone), []).append(finding)
        body = [line for group in alike.values() for line in self._both_sides(group)]
        if not (self.shows_a_side or self.gaps):
            why = "has found no change" if self._search.is_finished else "has not finished"
            body.append(self._gap(f"The search {why}, so there are no sides to show."))
        contents = self._contents
        lines = [_START + (_IN_A_CLONE if contents.needs_clone else "")]
        if contents.overlays:
            modes = ((f"100{755 if f.executable else 644}", f.path) for f in contents.overlays)
            lines.append(_OVERLAYS.format(files="\n".join(shlex.join(["lay", *m]) for m in modes)))
        lines += (_say(f"Warning: {warning}") for warning in dict.fromkeys(contents.warnings))
        return "\n".join([*lines, *body, "", 'exit "$status"', ""])

    def _both_sides(self, group: list[Finding]) -> Iterator[str]:
        lead = group[0]
        tests = ", ".join(text.abridged([finding.test for finding in group], 5))
        yield "\n" + _say("", f"=== {tests}: {lead.summary}")
        if not (lead.change and lead.before and lead.after):
            yield _say("This finding has no good side and bad side.")
            return
        good, bad = (lead.before, lead.after)[:: -1 if lead.change == "fixed" else 1]
        try:
            if self._contents.obstacle:
                raise _CannotRun(self._contents.obstacle)
            if lead.axis in _INSIDE_COMPILERS:
                yield from self._search_again(group, bad)
                return
            yield from self._reference(group, good)
        except _CannotRun as why:
            yield self._gap(f"{SCRIPT} cannot show either side of {tests}, since {why}.")
            return
        for name, side in (("good", good), ("bad", bad)):
            yield _say("", f"--- The {name} side: {side.label}. {_as_seen(side)}")
            try:
                reference = ['--reference "$reference"'] if self._search.reference else []
                yield f"show {self._run(group, side.point, *reference, *_repeats(group))}"
                self.shows_a_side = True
            except _CannotRun as why:
                yield self._gap(f"{SCRIPT} cannot show the {name} side of {tests}, since {why}.")

    def _search_again(self, group: list[Finding], bad: Side) -> Iterator[str]:
        assert self._search.call
        words = [shlex.join(["bisector", group[0].axis, *self._search.call.arguments])]
        words += self._set_up(bad.point)
        yield _say(
            "", "--- Only the search can set up these two sides. Its evidence line has both."
        )
        yield f"show {' '.join(words)} -- {shlex.join(finding.test for finding in group)}"
        self.shows_a_side = True

    def _set_up(self, point: Point) -> list[str]:
        """The options that every command takes alike, as shell text."""
        words = ["--recipe", _in_bundle(self._contents.recipe)]
        if self._contents.overlays:
            words.append('--overlay "$overlay:."')
        if self._options.get("build_only"):
            words.append("--build-only")
        return words + [
            f"--{name} {shlex.quote(v)}" for name, v in advice.point_options(point) if v
        ]

    def _reference(self, group: list[Finding], good: Side) -> list[str]:
        """It is made anew, since another machine may print other digits on both sides."""
        if not self._search.reference:
            return []
        point = self._search.reference.point
        try:
            run = self._run(group, point, "--json")
        except _CannotRun as why:
            if not self._contents.is_exact:
                raise _CannotRun(f"the reference of --compare cannot be made: {why}") from why
            point = good.point  # its output is the same
            run = self._run(group, point, "--json")
        label = good.label if point == good.point else "the older end"
        return [
            _say("", f"--- The reference for both sides: {label}"),
            f"reference=$({run} | {_ITS_ID})",
            """[ -n "$reference" ] || { say 'There is no reference.' >&2; exit 2; }""",
        ]

    def _run(self, group: list[Finding], point: Point, *more: str) -> str:
        """`more`: further options, as shell text."""
        if point.reverts:
            raise _CannotRun(f"`bisector run` cannot revert {point.reverted}")
        plain = Point(point.commit, point.driver, point.tree, point.patches, point.holds)
        if replace(point, source=None, changes=(), release=None, after=None, input=None) != plain:
            raise _CannotRun(f"`bisector run` has no options for {point.label}")
        words = ["bisector run", *self._set_up(point)]
        if group[0].axis == "env":
            words += self._list(point)
        tests = [*(point.after or ()), *(finding.test for finding in group)]
        return " ".join([*words, *more, "--", shlex.join(tests)])

    def _list(self, point: Point) -> list[str]:
        file = advice.mix_file(self._search.logs, point)
        if not file.is_file():
            raise _CannotRun(f"the search kept no list for {point.label}")
        self._contents.copy(f"lists/{file.name}", file)
        if _SCRUBBED in file.read_bytes():
            warning = (
                f"lists/{file.name} has stars where a secret was. Put your own in their place."
            )
            self._contents.warnings.append(warning)
        image = self._options.get("image")  # only as an option does it lie under the list
        if REST_OF_IMAGE in point.changes:
            image = next((probe.image_name for probe in self._search.probes_at(point)), None)
            if not image:
                raise _CannotRun("the journal does not name its image")
        layered = ["--image", shlex.quote(image)] if image else []
        return ["--env", _in_bundle(f"lists/{file.name}"), *layered]

    def _gap(self, sentence: str) -> str:
        self.gaps.append(sentence)
        return f"{_say(sentence)}\nstatus=2"


def _repeats(group: list[Finding]) -> list[str]:
    """As many as the report's own command has, for a flaky test or a metric."""
    commands = " ".join(finding.reproduce or "" for finding in group)
    counts = re.findall(r" --repeat (\d+)", commands)
    return [f"--repeat {max(map(int, counts))}"] if counts else []


def _as_seen(side: Side) -> str:
    if side.median is not None:
        return f"The search measured {text.quantity(side.median, side.unit)}."
    if not side.runs:
        return "The search has no run that counts there."
    return f"In the search, {side.fails} of {text.count(side.runs, 'run')} failed."


def _in_bundle(name: str) -> str:
    return f'"$bundle"/{shlex.quote(name)}'


def _say(*lines: str) -> str:
    return shlex.join(["say", *(text.inert(redaction.redact(line)) for line in lines)])
