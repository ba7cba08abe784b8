"""`bisector verify`: checks whether reverting the culprit cures the newer end.

For each culprit, it searches an axis of two points: the newer end, and the newer end with the
culprit reverted. As in any search, a flaky test or a metric then gets as many runs as it needs.
"""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from bisector import text
from bisector.axes.reverts import RevertAxis
from bisector.commands import earlier
from bisector.commands.invocation import Invocation
from bisector.conclusions import Finding, Note, NoteKind
from bisector.config.config import Config
from bisector.engine.reference_runs import take_reference
from bisector.engine.session import Session
from bisector.engine.trace import trace
from bisector.errors import Untestable, UsageError
from bisector.findings.wording import findings_of
from bisector.model import Culprit, Point, Remedy
from bisector.progress import waiting
from bisector.search.terms import Failure
from bisector.sources.revert import Revert
from bisector.storage.view import JournalView


class _RevertToVerify(NamedTuple):
    """A culprit to revert, and the driver to test the result with."""

    culprit: str
    driver: str | None
    submodule: str  # the path of the submodule that the culprit belongs to, if any
    others: tuple[Culprit, ...] = ()  # the earlier breaks that the search had to revert with it

    def applied_to(self, point: Point) -> Point:
        return replace(point, reverts=(Culprit(self.culprit, self.submodule), *self.others))

    @property
    def patch_name(self) -> str:
        return f"revert-{text.short(self.culprit)}.patch"


_Cases = dict[_RevertToVerify, list[Finding]]  # each revert, with the findings that it should cure


def verify(invocation: Invocation, search_id: str | None) -> JournalView:
    """Tries the revert of each commit that an earlier search blames for a break."""
    search = earlier.find_search(search_id)
    cases = _cases(search)
    if not cases:
        why = "names no commit of your project that broke a test, so there is nothing to revert"
        if not search.is_finished:
            why = "is not finished"
        raise UsageError(f"search {search.header.id} {why}")
    call = earlier.repeatable_call(search, "verify")
    invocation.progress.note(f"Verifying search {search.header.id}, which ran in {call.folder}.")
    _, newest = call.span
    if not newest:
        raise UsageError(earlier.NOT_RECORDED)
    broken_builds = {
        case: found for case, found in cases.items() if earlier.is_about_the_build(found[0])
    }
    if broken_builds:  # no test can be verified at a newer end that does not build
        cases = broken_builds
    all_found = [finding for found in cases.values() for finding in found]
    restored = earlier.restore_invocation(invocation, call, all_found)
    config = restored.configure(newest, needs_history=True)
    if config.artifacts.cannot_build:
        raise UsageError("a revert has to be built, and the recipe has no build.run")
    earlier.warn_of_changes(invocation, config, call)
    for case in cases:
        _require_revertible(config, case, newest)

    title = f"verify of {search.header.title}"
    session = restored.start(config, "verify", title, (search.header.id, list(cases)))
    if search.reference and config.recipe.test.compare:
        # Take the reference again, since the search's may hold a date that has moved on.
        take_reference(session, search.reference.point, dict.fromkeys(restored.tests))
    findings = []
    for case, found in cases.items():
        revert = _make_revert(config, case, newest)
        if revert.diff:
            findings += _test_revert(session, config, case, found, revert)
        else:
            findings += [_untested(finding, case, newest, revert) for finding in found]
    return session.conclude(findings)


def _cases(search: JournalView) -> _Cases:
    """Groups the search's findings by the revert that should cure them."""
    cases: _Cases = defaultdict(list)
    if search.conclusion and search.header.command not in earlier.NON_SEARCH_COMMANDS:
        for finding in search.conclusion.findings:
            if case := _revert_for(finding):
                cases[case].append(finding)
    return cases


def _revert_for(finding: Finding) -> _RevertToVerify | None:
    """Returns what to revert, if a commit of the project or of a dependency broke the test."""
    if not (finding.culprit and finding.details and finding.change == "broke" and finding.after):
        return None
    point = finding.after.point
    if point.source:  # the culprit is a commit of the driver
        return None
    submodule = ""
    if point.commit != finding.culprit:
        before = finding.before or finding.after
        holds = max(before.point.holds, point.holds, key=len)
        if not holds:
            return None
        submodule = holds[-1].path
    others = tuple(each for each in point.reverts if each.commit[:12] in (finding.patch or ""))
    return _RevertToVerify(finding.culprit, point.driver, submodule, others)


def _require_revertible(config: Config, case: _RevertToVerify, newest: str) -> None:
    culprit = text.short(case.culprit)
    if any(pin.files[0] == case.submodule for pin in config.recipe.pins):
        raise UsageError(f"{culprit} is a commit of a pinned dependency, which cannot be reverted")
    history = config.sources.history
    if not case.submodule and history.merge_base(case.culprit, newest) != case.culprit:
        raise UsageError(f"{text.short(newest)} does not have {culprit} to revert")


def _make_revert(config: Config, case: _RevertToVerify, newest: str) -> Revert:
    try:
        with waiting(f"the revert of {text.short(case.culprit)}"):
            return config.sources.revert(case.applied_to(Point(newest)))
    except Untestable as error:
        raise UsageError(f"{text.short(newest)} cannot be checked out: {error}") from error


def _test_revert(
    session: Session, config: Config, case: _RevertToVerify, found: list[Finding], revert: Revert
) -> list[Finding]:
    """Returns what the revert does for each finding, and saves its patch if it cures any."""
    by_spoilers: dict[tuple[str, ...], list[Finding]] = defaultdict(list)
    for finding in found:
        by_spoilers[finding.needs].append(finding)
    findings: list[Finding] = []
    for spoilers, group in by_spoilers.items():
        compared = _compare_sides(session, config, case, group, spoilers)
        for comparison, original in zip(compared, group, strict=True):
            finding = _with_remedy(comparison, original, case)
            if revert.conflicts and finding.remedy == "does_not_cure":
                # The bug may lie in the conflicting lines, which the revert had to leave out.
                finding = _untested(original, case, comparison.commit or "", revert)
            findings.append(finding)
    if any(finding.remedy == "cures" for finding in findings):
        (session.journal.logs / case.patch_name).write_bytes(revert.diff)
    return findings


def _compare_sides(
    session: Session,
    config: Config,
    case: _RevertToVerify,
    found: list[Finding],
    spoilers: tuple[str, ...],
) -> list[Finding]:
    """Runs the findings' tests at the newer end, with and without the revert.

    `spoilers` are the tests that must run first for the failure to show.
    """
    sources = config.with_tests_first(spoilers).sources if spoilers else config.sources
    newest = sources.point(config.revision, case.driver)
    axis = RevertAxis(newest, case.applied_to(newest))
    rate = config.options.min_rate or min(map(earlier.rate_to_rule_out, found))
    metric = session.question.metric if any(each.ratio for each in found) else None
    tests = {each.test: Failure(each.signature) if each.signature else None for each in found}
    with session.with_question(
        min_rate=rate,
        min_rate_if_bad=rate,
        metric=metric,
        second_build=False,
        checks_lucky_builds=False,
        others="hide",
    ):
        results = trace(session, axis, tests)
    return findings_of(config, session.journal, results, without=[NoteKind.WARNING])


def _with_remedy(comparison: Finding, original: Finding, case: _RevertToVerify) -> Finding:
    """Rewords the comparison of the two points to say whether the revert cures the test."""
    assert comparison.before and comparison.after
    reverting = f"reverting {case.applied_to(Point()).reverted}"
    end = comparison.before.label
    verdict = comparison.verdict
    remedy: Remedy = "unknown"
    if verdict == "found" and comparison.change == "fixed":
        remedy = "cures"
        effect = "undoes its shift" if comparison.ratio else "cures it"
        summary = f"{reverting} {effect} at {end}"
    elif comparison.behaviour == "pass" or (verdict == "found" and not comparison.ratio):
        summary = f"cannot tell: the failure does not show at {end} now"
    elif verdict in ("no_change", "found") and comparison.after.runs:
        remedy = "does_not_cure"
        summary = f"{reverting} does not cure it at {end}"
    elif verdict == "undecided":
        summary = f"undecided whether {reverting} cures it at {end}"
    else:
        summary = f"cannot tell: the results at {end} with and without the revert do not compare"
    if verdict == "found" and remedy != "cures":
        verdict = "no_change"
    return replace(
        comparison,
        verdict=verdict,
        summary=summary,
        culprit=original.culprit,
        details=original.details,
        candidates=(),
        remedy=remedy,
        patch=case.patch_name if remedy == "cures" else None,
        reproduce=None,
        strip=None,
    )


def _untested(original: Finding, case: _RevertToVerify, newest: str, revert: Revert) -> Finding:
    """Returns the finding for a revert that conflicts, or that changes nothing."""
    reverting = f"reverting {text.short(case.culprit)}"
    remedy: Remedy
    if revert.conflicts:
        remedy = "conflicts"
        summary = f"{reverting} conflicts with {text.short(newest)}"
        files = ", ".join(text.abridged(revert.conflicts, 10))
        why = f"Later commits change the same lines of: {files}"
    else:
        remedy = "does_not_cure"
        summary = f"{reverting} does not cure it at {text.short(newest)}"
        why = "The commit has been undone already."
    return Finding(
        original.test,
        "untestable",
        "commits",
        summary,
        culprit=original.culprit,
        commit=newest,
        details=original.details,
        notes=(Note(NoteKind.OBSTACLE, why),),
        remedy=remedy,
    )
