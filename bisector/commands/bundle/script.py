"""Writes a bundle's script, which runs the good side and the bad side of each finding.

The user's text goes into the script only through shlex, and never into a comment, so that it cannot
be run as a command.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bisector import redaction, text
from bisector.catalogues.mix import REST_OF_IMAGE
from bisector.commands.bundle.contents import BundleContents
from bisector.conclusions import Finding, Side
from bisector.findings import advice
from bisector.model import Point
from bisector.storage.view import JournalView

SCRIPT = "show.sh"
_AXES_RUN_CANNOT_SET_UP = "compiler", "passes"  # `bisector run` has no options for their points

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
# Prints a search's ID, given its JSON report.
_EXTRACT_ID = r"""sed -n 's/^ *"id": "\(.*\)",$/\1/p'"""


class _CannotRun(Exception):
    """`bisector run` cannot reproduce a side. The message says why."""


class ShowScript:
    """Makes the text of the script.

    If a command needs a package list of an `env` search, that list is added to the contents.
    """

    def __init__(self, search: JournalView, contents: BundleContents) -> None:
        self._search = search
        self._contents = contents
        self._options = search.invocation.options if search.invocation else {}
        self.gaps: list[str] = []  # a sentence for each thing that the script cannot show
        self.shows_a_side = False

    def render(self, findings: Sequence[Finding]) -> str:
        """Returns the script, and sets `gaps` and `shows_a_side`."""
        body = [line for group in _grouped(findings) for line in self._both_sides(group)]
        if not (self.shows_a_side or self.gaps):
            why = "has found no change" if self._search.is_finished else "has not finished"
            body.append(self._gap(f"The search {why}, so there are no sides to show."))
        contents = self._contents
        lines = [_START + (_IN_A_CLONE if contents.needs_clone else "")]
        if contents.overlays:
            commands = (
                shlex.join(["lay", "100755" if file.executable else "100644", file.path])
                for file in contents.overlays
            )
            lines.append(_OVERLAYS.format(files="\n".join(commands)))
        lines += (_say(f"Warning: {warning}") for warning in dict.fromkeys(contents.warnings))
        return "\n".join([*lines, *body, "", 'exit "$status"', ""])

    def _both_sides(self, group: list[Finding]) -> Iterator[str]:
        """Yields the lines that run a group's tests on the good side, and then on the bad side."""
        lead = group[0]
        tests = ", ".join(text.abridged([finding.test for finding in group], 5))
        yield "\n" + _say("", f"=== {tests}: {lead.summary}")
        if not (lead.change and lead.before and lead.after):
            yield _say("This finding has no good side and bad side.")
            return
        good, bad = lead.before, lead.after
        if lead.change == "fixed":
            good, bad = bad, good
        try:
            if self._contents.obstacle:
                raise _CannotRun(self._contents.obstacle)
            if lead.axis in _AXES_RUN_CANNOT_SET_UP:
                yield from self._search_again(group, bad)
                return
            yield from self._reference_lines(group, good)
        except _CannotRun as why:
            yield self._gap(f"{SCRIPT} cannot show either side of {tests}, since {why}.")
            return
        for name, side in (("good", good), ("bad", bad)):
            yield _say("", f"--- The {name} side: {side.label}. {_what_the_search_saw(side)}")
            try:
                reference = ['--reference "$reference"'] if self._search.reference else []
                command = self._run_command(group, side.point, *reference, *_repeat_option(group))
                yield f"show {command}"
                self.shows_a_side = True
            except _CannotRun as why:
                yield self._gap(f"{SCRIPT} cannot show the {name} side of {tests}, since {why}.")

    def _search_again(self, group: list[Finding], bad: Side) -> Iterator[str]:
        """Yields the lines that repeat the whole search, since only it can set up the sides."""
        assert self._search.invocation
        words = [shlex.join(["bisector", group[0].axis, *self._search.invocation.arguments])]
        words += self._common_options(bad.point)
        yield _say(
            "", "--- Only the search can set up these two sides. Its evidence line has both."
        )
        yield f"show {' '.join(words)} -- {shlex.join(finding.test for finding in group)}"
        self.shows_a_side = True

    def _common_options(self, point: Point) -> list[str]:
        """Returns the options that both `bisector run` and a search take, as shell text."""
        words = ["--recipe", _in_bundle(self._contents.recipe)]
        if self._contents.overlays:
            words.append('--overlay "$overlay:."')
        if self._options.get("build_only"):
            words.append("--build-only")
        for name, value in advice.point_options(point):
            if value:
                words.append(f"--{name} {shlex.quote(value)}")
        return words

    def _reference_lines(self, group: list[Finding], good: Side) -> list[str]:
        """Returns the lines that make the reference outputs of --compare, if the search had any.

        The search's own would not do, since another machine may print other digits on both sides.
        """
        if not self._search.reference:
            return []
        point = self._search.reference.point
        try:
            run = self._run_command(group, point, "--json")
        except _CannotRun as why:
            if not self._contents.is_exact:
                raise _CannotRun(f"the reference of --compare cannot be made: {why}") from why
            point = good.point  # with no tolerance, its output equals the reference
            run = self._run_command(group, point, "--json")
        label = good.label if point == good.point else "the older end"
        return [
            _say("", f"--- The reference for both sides: {label}"),
            f"reference=$({run} | {_EXTRACT_ID})",
            """[ -n "$reference" ] || { say 'There is no reference.' >&2; exit 2; }""",
        ]

    def _run_command(self, group: list[Finding], point: Point, *more: str) -> str:
        """Returns the `bisector run` command for a group's tests at a point, with `more` options.

        Both the command and `more` are shell text.
        """
        if point.reverts:
            raise _CannotRun(f"`bisector run` cannot revert {point.reverted}")
        plain = Point(point.commit, point.driver, point.tree, point.patches, point.holds)
        # The recipe, a package list, the order of the tests and an overlay take care of these.
        rest = replace(point, source=None, changes=(), release=None, after=None, input=None)
        if rest != plain:
            raise _CannotRun(f"`bisector run` has no options for {point.label}")
        words = ["bisector run", *self._common_options(point)]
        if group[0].axis == "env":
            words += self._env_options(point)
        tests = [*(point.after or ()), *(finding.test for finding in group)]
        return " ".join([*words, *more, "--", shlex.join(tests)])

    def _env_options(self, point: Point) -> list[str]:
        """Adds a point's package list to the bundle, and returns the options that install it."""
        file = advice.mix_file(self._search.logs, point)
        if not file.is_file():
            raise _CannotRun(f"the search kept no list for {point.label}")
        self._contents.copy(f"lists/{file.name}", file)
        if _SCRUBBED in file.read_bytes():
            warning = (
                f"lists/{file.name} has stars where a secret was. Put your own in their place."
            )
            self._contents.warnings.append(warning)
        # The list is installed on top of an image only if --image names it, not if the recipe does.
        image = self._options.get("image")
        if REST_OF_IMAGE in point.changes:
            image = next((probe.image_name for probe in self._search.probes_at(point)), None)
            if not image:
                raise _CannotRun("the journal does not name its image")
        layered = ["--image", shlex.quote(image)] if image else []
        return ["--env", _in_bundle(f"lists/{file.name}"), *layered]

    def _gap(self, sentence: str) -> str:
        """Records something that the script cannot show, and returns lines that say so and fail."""
        self.gaps.append(sentence)
        return f"{_say(sentence)}\nstatus=2"


def _grouped(findings: Sequence[Finding]) -> list[list[Finding]]:
    """Groups the findings that have the same summary and sides, so that they share commands."""
    groups: dict[object, list[Finding]] = {}
    for finding in findings:
        points = [side.point if side else None for side in (finding.before, finding.after)]
        # A test that depends on which tests run before it must not share a process with more.
        depends_on_order = any(point and point.after is not None for point in points)
        key = (finding.summary, *points, finding.test if depends_on_order else None)
        groups.setdefault(key, []).append(finding)
    return list(groups.values())


def _repeat_option(group: list[Finding]) -> list[str]:
    """Returns the --repeat that the report's own command has for a flaky test or a metric."""
    commands = " ".join(finding.reproduce or "" for finding in group)
    counts = re.findall(r" --repeat (\d+)", commands)
    return [f"--repeat {max(map(int, counts))}"] if counts else []


def _what_the_search_saw(side: Side) -> str:
    if side.median is not None:
        return f"The search measured {text.quantity(side.median, side.unit)}."
    if not side.runs:
        return "The search has no run that counts there."
    return f"In the search, {side.fails} of {text.count(side.runs, 'run')} failed."


def _in_bundle(name: str) -> str:
    return f'"$bundle"/{shlex.quote(name)}'


def _say(*lines: str) -> str:
    """Returns a shell command that prints these lines, made safe for a CI log."""
    return shlex.join(["say", *(text.inert(redaction.redact(line)) for line in lines)])
