"""`bisector verify`: does reverting the culprit cure the newer end?"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from bisector import text
from bisector.axes.reverts import RevertAxis
from bisector.commands import earlier
from bisector.commands.invocation import Invocation
from bisector.config.config import Config
from bisector.engine.reference_runs import take_reference
from bisector.engine.session import Session
from bisector.engine.trace import trace
from bisector.errors import Untestable, UsageError
from bisector.findings.wording import findings_of
from bisector.model import Culprit, Finding, Note, NoteKind, Point, Remedy
from bisector.progress import waiting
from bisector.search.terms import Failure
from bisector.sources.revert import Revert
from bisector.storage.entries import SavedInvocation
from bisector.storage.view import JournalView


class _RevertToVerify(NamedTuple):
    culprit: str
    driver: str | None
    submodule: str
    others: tuple[Culprit, ...] = ()  # the earlier breaks that the search had to revert with it


def verify(invocation: Invocation, search_id: str | None) -> JournalView:
    search = earlier.find_search(search_id)
    cases = _cases(search)
    call, newest = _checked(search, cases)
    # No test can be verified at a newer end that does not build.
    cases = {case: each for case, each in cases.items() if earlier.is_the_build(each[0])} or cases
    asked = earlier.take_up(invocation, call, [each for found in cases.values() for each in found])
    config = asked.configure(newest, needs_history=True)
    if config.artifacts.are_all_there_is:
        raise UsageError("a revert has to be built, and the recipe has no build.run")
    earlier.warn_of_changes(invocation, config, call)

    for case in cases:
        _check_case(config, case, newest)
    title = f"verify of {search.header.title}"
    session = asked.start(config, "verify", title, (search.header.id, list(cases)))
    if search.reference and config.recipe.test.compare:  # anew, since a date in it has moved on
        take_reference(session, search.reference.point, dict.fromkeys(asked.tests))
    findings = []
    for case, found in cases.items():
        if (made := _revert(config, case, newest)).diff:
            findings += _tried(session, config, case, found, made)
        else:
            findings += (_untried(each, case, newest, made) for each in found)
    return session.conclude(findings)


def _checked(
    search: JournalView, cases: Collection[_RevertToVerify]
) -> tuple[SavedInvocation, str]:
    """How the search was asked for, and its newer end."""
    if not cases:
        why = "names no commit that broke a test" if search.is_finished else "is not finished"
        raise UsageError(f"search {search.header.id} {why}")
    call = earlier.checked_call(search, "verify")
    if not call.span[1]:
        raise UsageError(earlier.NOT_RECORDED)
    return call, call.span[1]


def _cases(search: JournalView) -> dict[_RevertToVerify, list[Finding]]:
    """The findings by the commit to revert: one of the project or of a submodule."""
    cases: dict[_RevertToVerify, list[Finding]] = defaultdict(list)
    findings = search.conclusion.findings if search.conclusion else ()
    for finding in findings if search.header.command not in earlier.NO_SEARCHES else ():
        if finding.culprit and finding.details and finding.change == "broke" and finding.after:
            point, before = finding.after.point, finding.before or finding.after
            if point.source:
                continue
            holds = max(before.point.holds, point.holds, key=len)
            submodule = holds[-1].path if holds and point.commit != finding.culprit else ""
            if submodule or point.commit == finding.culprit:
                others = (c for c in point.reverts if c.commit[:12] in (finding.patch or ""))
                case = _RevertToVerify(finding.culprit, point.driver, submodule, tuple(others))
                cases[case].append(finding)
    return cases


def _check_case(config: Config, case: _RevertToVerify, newest: str) -> None:
    if any(pin.files[0] == case.submodule for pin in config.recipe.pins):
        raise UsageError(f"{text.short(case.culprit)} is a commit of a pinned dependency")
    history = config.sources.history
    if not case.submodule and history.merge_base(case.culprit, newest) != case.culprit:
        raise UsageError(f"{text.short(newest)} does not have {text.short(case.culprit)} to revert")


def _revert(config: Config, case: _RevertToVerify, newest: str) -> Revert:
    try:
        with waiting(f"the revert of {text.short(case.culprit)}"):
            return config.sources.revert(_reverted(Point(newest), case))
    except Untestable as error:
        raise UsageError(f"{text.short(newest)} cannot be checked out: {error}") from error


def _reverted(point: Point, case: _RevertToVerify) -> Point:
    return replace(point, reverts=(Culprit(case.culprit, case.submodule), *case.others))


def _name(case: _RevertToVerify) -> str:
    return f"revert-{text.short(case.culprit)}.patch"


def _tried(
    session: Session, config: Config, case: _RevertToVerify, found: list[Finding], made: Revert
) -> list[Finding]:
    """The search of two points, so that a flaky test or a metric gets the runs that it needs."""
    findings: list[Finding] = []
    by_needs: dict[tuple[str, ...], list[Finding]] = defaultdict(list)
    for finding in found:
        by_needs[finding.needs].append(finding)
    for needs, alike in by_needs.items():
        behind = config.behind(needs) if needs else config
        newest = behind.sources.point(config.revision, case.driver)
        axis = RevertAxis(newest, _reverted(newest, case))
        rate = config.options.min_rate or min(map(earlier.rate_to_rule_out, alike))
        metric = session.question.metric if any(each.ratio for each in alike) else None
        tests = {each.test: Failure(each.signature) if each.signature else None for each in alike}
        once = {"second_build": False, "doubts_builds": False, "others": "hide"}
        with session.asking(min_rate=rate, least_rate=rate, metric=metric, **once):
            results = trace(session, axis, tests)
        tried = findings_of(config, session.journal, results, without=[NoteKind.WARNING])
        for new, old in zip(tried, alike, strict=True):
            worded = _worded(new, old, case)
            # What the revert had to leave out may be the guilty part.
            is_open = made.conflicts and worded.remedy == "does_not_cure"
            findings.append(_untried(old, case, new.commit or "", made) if is_open else worded)
    if any(finding.remedy == "cures" for finding in findings):
        (session.journal.logs / _name(case)).write_bytes(made.diff)
    return findings


def _worded(tried: Finding, found: Finding, case: _RevertToVerify) -> Finding:
    assert tried.before and tried.after
    reverting, end = f"reverting {_reverted(Point(), case).reverted}", tried.before.label
    remedy: Remedy = "unknown"
    if tried.verdict == "found" and tried.change == "fixed":
        effect = "takes back its shift" if tried.ratio else "cures it"
        remedy, summary = "cures", f"{reverting} {effect} at {end}"
    elif tried.behaviour == "pass" or (tried.verdict == "found" and not tried.ratio):
        summary = f"cannot tell: the failure does not show at {end} now"
    elif tried.verdict in ("no_change", "found") and tried.after.runs:
        remedy, summary = "does_not_cure", f"{reverting} does not cure it at {end}"
    elif tried.verdict == "undecided":
        summary = f"undecided whether {reverting} cures it at {end}"
    else:
        summary = f"cannot tell: {end} gives no result that compares, with and without the revert"
    cures = remedy == "cures"
    return replace(
        tried,
        verdict=tried.verdict if cures or tried.verdict != "found" else "no_change",
        summary=summary,
        culprit=found.culprit,
        details=found.details,
        candidates=(),
        remedy=remedy,
        patch=_name(case) if cures else None,
        reproduce=None,
        strip=None,
    )


def _untried(found: Finding, case: _RevertToVerify, newest: str, made: Revert) -> Finding:
    reverting, end = f"reverting {text.short(case.culprit)}", text.short(newest)
    remedy: Remedy = "conflicts" if made.conflicts else "does_not_cure"
    summary = f"{reverting} {'conflicts with' if made.conflicts else 'does not cure it at'} {end}"
    why = f"Later commits change the same lines of: {', '.join(text.abridged(made.conflicts, 10))}"
    return Finding(
        found.test,
        "untestable",
        "commits",
        summary,
        culprit=found.culprit,
        commit=newest,
        details=found.details,
        notes=(Note(NoteKind.OBSTACLE, why if made.conflicts else "It has been undone already."),),
        remedy=remedy,
    )
