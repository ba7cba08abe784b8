"""A tip that does not build: finds the point that broke it, and the newest one that builds."""

from dataclasses import replace

from bisector.commands.watch import changes
from bisector.commands.watch.state import Place
from bisector.config.config import Config
from bisector.engine.session import Session
from bisector.model import BUILD_TEST, Finding


def trace_build(session: Session, config: Config, last: Place, tip: Place) -> list[Finding]:
    """From `last`, which built in its night."""
    of_builds = replace(config, options=replace(config.options, build_only=True))
    with session.asking(build_only=True, failure=None):
        findings = changes.trace_from(session, of_builds, tip, {BUILD_TEST: last})[BUILD_TEST]
    return [_with_its_error(session, config, tip, finding) for finding in findings]


def newest_that_builds(config: Config, tip: Place, findings: list[Finding]) -> Place | None:
    """On the watched branch itself, though the culprit may lie on one that it merged."""
    for finding in findings:
        if finding.verdict not in ("found", "range") or not finding.before:
            continue
        before = finding.before.point
        if finding.axis == "commits" and tip.commit and finding.commit:
            history = config.sources.history
            blamed = [finding.commit, *(() if finding.via else finding.candidates[:1])]
            broken = {each for c in blamed for each in history.descendants(c, tip.commit)}
            building = (commit for commit in history.ancestors(tip.commit) if commit not in broken)
            return Place(next(building, before.commit), before.driver)
        return Place(before.commit, before.driver)
    return None


def _with_its_error(session: Session, config: Config, tip: Place, finding: Finding) -> Finding:
    point = finding.after.point if finding.after else changes.point_at(config.sources, tip)
    failed = next((p for p in session.journal.probes_at(point) if p.build_failure), None)
    summary = finding.summary
    if finding.verdict in ("found", "range"):
        summary = f"the build {summary}"
    if not failed:
        return replace(finding, summary=summary)
    signature, logs = failed.build_failure, failed.logs
    return replace(finding, summary=summary, excerpt=failed.problem, signature=signature, logs=logs)
