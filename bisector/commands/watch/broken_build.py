"""For a tip that does not build, finds the point that broke it and the newest one that builds."""

from dataclasses import replace

from bisector.commands.watch import changes
from bisector.commands.watch.state import Place
from bisector.conclusions import Finding
from bisector.config.config import Config
from bisector.engine.session import Session
from bisector.model import BUILD_TEST


def trace_build(session: Session, config: Config, last: Place, tip: Place) -> list[Finding]:
    """Searches for what broke the build between `last`, which once built, and the tip."""
    build_config = replace(config, options=replace(config.options, build_only=True))
    with session.with_question(build_only=True, failure=None):
        findings = changes.trace_from(session, build_config, tip, {BUILD_TEST: last})[BUILD_TEST]
    return [_with_build_error(session, config, tip, finding) for finding in findings]


def newest_that_builds(config: Config, tip: Place, findings: list[Finding]) -> Place | None:
    """Returns the newest place before the build broke, or None if the search found no culprit.

    The place is on the watched branch itself, even if the culprit is on a branch that it merged.
    """
    for finding in findings:
        if not changes.is_traced(finding) or not finding.before:
            continue
        before = finding.before.point
        if finding.axis == "commits" and tip.commit and finding.commit:
            history = config.sources.history
            blamed = [finding.commit]
            if not finding.via:
                blamed += finding.candidates[:1]  # the oldest commit of a range
            broken = {each for commit in blamed for each in history.descendants(commit, tip.commit)}
            building = (commit for commit in history.ancestors(tip.commit) if commit not in broken)
            return Place(next(building, before.commit), before.driver)
        return Place(before.commit, before.driver)
    return None


def _with_build_error(session: Session, config: Config, tip: Place, finding: Finding) -> Finding:
    """Words a finding as one about the build, and adds the build's error and logs to it."""
    point = finding.after.point if finding.after else changes.point_at(config.sources, tip)
    failed = next((p for p in session.journal.probes_at(point) if p.build_failure), None)
    summary = finding.summary
    if changes.is_traced(finding):
        summary = f"the build {summary}"
    if not failed:
        return replace(finding, summary=summary)
    return replace(
        finding,
        summary=summary,
        excerpt=failed.problem,
        signature=failed.build_failure,
        logs=failed.logs,
    )
