"""The report to paste into an issue. Users' text appears only as code, where nothing is markup."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from bisector import text
from bisector.report.as_text import cell, history_of, proof_of
from bisector.report.view import Group, View

ISSUE_LIMIT = 60_000  # GitHub allows an issue 65,536 characters
STEP_SUMMARY_LIMIT = 1 << 20
_MOST_ROWS = 20
_CUT = "_Cut short. `bisector report` has the rest._"


def render(view: View, limit: int = ISSUE_LIMIT) -> str:
    """Returns at most `limit` bytes. Blocks are left out whole, so that no fence stays open."""
    footer = f"{view.cost}. Fingerprint: `bisector-{view.fingerprint}`"
    blocks: list[str] = []
    room = limit - len(footer) - len(_CUT) - 8
    for block in map(text.for_readers, _blocks(view)):
        room -= len(block.encode()) + 2
        if room < 0:
            blocks.append(_CUT)
            break
        blocks.append(block)
    return "\n\n".join([*blocks, footer])


def add_to_step_summary(view: View, path: str) -> None:
    """Appends as much of the report as still fits to the step summary of GitHub Actions."""
    with Path(path).open("ab") as summary:
        if (room := STEP_SUMMARY_LIMIT - summary.tell()) > 1000:
            summary.write(render(view, room - 2).encode() + b"\n\n")


def _blocks(view: View) -> Iterator[str]:
    conclusion = view.conclusion
    yield f"## bisector: {code(view.header.title)}"
    if not view.groups:
        yield f"**{view.status}.**"
    for group in view.groups:
        yield from _group(view, group)
    if view.so_far:
        facts = ((name, ", ".join(map(code, lines))) for name, lines in view.so_far.facts if lines)
        yield "\n".join(f"- **{name.capitalize()}:** {value}" for name, value in facts)
    if view.marks:
        yield f"**Marked by a person:** {', '.join(map(code, view.marks))}"
    if view.scripts:
        yield f"**To reproduce this, you also need:** {', '.join(map(code, view.scripts))}"
    if view.problem:
        yield _fence(view.problem)
    for each in view.tested:
        yield f"- **{each.outcome}** {code(each.test)}: {each.tally}"
        if each.detail:
            yield _fence(each.detail)
    if view.grid:
        yield from _grid(view)
    if conclusion.known:
        yield "### Known failures"
        yield from (f"- {code(k.test)}: {history_of(k, code)}" for k in conclusion.known)
    if conclusion.cleared:
        yield "### Skip-list entries that pass now"
        yield from (f"- {code(c.entry)}: {proof_of(c, code)}" for c in conclusion.cleared)
    yield from (f"> {_prose(note)}" for note in conclusion.notes)


def _group(view: View, group: Group) -> Iterator[str]:
    lead = group.lead
    facts = {}
    if commit := lead.details:
        link = (
            f"[{commit.hash[:12]}]({quote(commit.url, safe=':/')})" if commit.url else commit.hash
        )
        facts["Culprit"] = f"{link} {code(commit.subject)} by {code(commit.author)}"
        facts["Pull request"] = quote(commit.pull_request or "", safe=":/")
        facts["Files"] = ", ".join(map(code, text.abridged(commit.files, _MOST_ROWS)))
    facts["Via"] = ", ".join(map(_hash_or_code, lead.via))
    facts |= {heading.title(): code(value) for heading, value in view.causes(lead).items()}
    facts["Needs"] = ", ".join(map(_hash_or_code, lead.needs))
    facts["Tests"] = ", ".join(map(code, text.abridged(group.tests, _MOST_ROWS)))
    if lead.verdict == "range":
        facts["Candidates"] = ", ".join(map(code, text.abridged(lead.candidates, _MOST_ROWS)))
    facts["Evidence"] = _prose(group.evidence)
    facts["Failure"] = code(lead.signature) if lead.signature else ""
    facts["Patch"] = code(patch) if (patch := view.patch(lead)) else ""
    facts["Environment"] = ", ".join(
        f"{name} {code(value)}" for name, value in view.environment(lead).items()
    )
    yield f"### {_prose(group.headline)}"
    yield "\n".join(f"- **{name}:** {value}" for name, value in facts.items() if value)
    yield from (f"> {_prose(note)}" for note in text.abridged(group.notes, _MOST_ROWS))
    if points := view.drift(lead).points:
        yield _fence("\n".join(f"{each.label}: {each.words}" for each in points))
    if lead.excerpt:
        yield _fence(lead.excerpt)
    if group.reproduce:
        where = f", in the folder {code(view.subfolder)}" if view.subfolder else ""
        yield f"To reproduce{where}:\n\n{_fence(group.reproduce)}"
    if group.by_hand:
        yield f"Or by hand, in a checkout:\n\n{_fence(group.by_hand)}"


def _grid(view: View) -> Iterator[str]:
    tests = [each.test for each in next(iter(view.grid.values()))]
    yield "\n".join(f"{number}. {code(test)}" for number, test in enumerate(tests, 1))
    rows = [["Version", *map(str, range(1, len(tests) + 1))], ["---"] * (len(tests) + 1)]
    rows += [[code(v.replace("|", "¦")), *map(cell, column)] for v, column in view.grid.items()]
    yield "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _prose(sentence: str) -> str:
    """Sets a sentence as code if the users' words in it could be markup or a mention."""
    line = text.one_line(sentence)
    harmless = re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9 .,;%()'/:-]*", line) and not re.search(
        r":\S|www\.|GH-\d", line, re.I
    )
    return line if harmless or not line else code(line)


def code(value: str) -> str:
    """Sets any text as inline code, in which Markdown sees no markup."""
    line = text.one_line(value) or " "
    ticks = _longer_than_any_ticks(line, 1)
    padding = " " if "`" in line else ""
    return f"{ticks}{padding}{line}{padding}{ticks}"


def _hash_or_code(value: str) -> str:
    """Sets a value as code, unless it is a hash, which GitHub links only if it stands bare."""
    return value if re.fullmatch(r"[0-9a-f]{40,64}", value) else code(value)


def _fence(block: str) -> str:
    block = text.plain(block)
    ticks = _longer_than_any_ticks(block, 3)
    return f"{ticks}\n{block}\n{ticks}"


def _longer_than_any_ticks(content: str, at_least: int) -> str:
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", content))])
