"""The report as JSON. Its keys are public: add to them, but change none."""

import json
from typing import Any

from bisector.conclusions import Finding, Preview, Side
from bisector.report.drift import Compared
from bisector.report.view import Tested, View, metric_ratio

SCHEMA = 1


def render(view: View) -> str:
    conclusion = view.conclusion
    report: dict[str, Any] = {
        "id": view.header.id,
        "command": view.header.command,
        "finished": conclusion.finished,
        "results": [
            *(_result(view, f) for f in view.findings),
            *(_tested(t, view.problem) for t in view.tested),
        ],
        "notes": conclusion.notes,
        "progress": view.so_far and view.so_far.as_json,
        "marks": [{"point": each.name, "verdict": each.say} for each in view.journal.marks],
        "scripts": view.scripts,
        "fingerprint": view.fingerprint,
        "cost": {"builds": view.builds, "runs": view.runs, "seconds": round(view.seconds, 1)},
    }
    return dump(report | view.own_json)


def render_preview(preview: Preview) -> str:
    of_commits = {"commits": preview.commits, "builds": preview.builds} if preview.commits else {}
    return dump({"tests": preview.tests, "points": preview.points, **of_commits})


def _result(view: View, finding: Finding) -> dict[str, Any]:
    details = finding.details
    sides = {"before": finding.before, "after": finding.after}
    reference = view.journal.reference
    copied = (
        "test verdict axis change culprit candidates confidence commit driver via summary "
        "behaviour cause signature first_failure first_matching_failure excerpt reproduce "
        "ratio_interval needs build_command test_command remedy function flags workaround"
    )
    return {name: getattr(finding, name) for name in copied.split()} | {
        "notes": [note.text for note in finding.notes],
        "author": details and details.author,
        "subject": details and details.subject,
        "url": details and details.url,
        "pull_request": details and details.pull_request,
        "files": details.files if details else (),
        **{name: _side(side) for name, side in sides.items()},
        "judged": {name: side.judged for name, side in sides.items() if side and side.judged},
        "side_logs": {
            name: [str(view.journal.logs / folder) for folder in side.logs]
            for name, side in sides.items()
            if side
        },
        "unit": finding.after.unit if finding.after else "",
        "patch": view.patch(finding),
        "pass": finding.guilty_pass,
        "shrunk": view.shrunk(finding),
        "ratio": metric_ratio(finding),
        "differences": list(map(_compared, view.drift(finding).points)),
        "left_out": reference.left_out.get(finding.test, {}) if reference else {},
        "logs": str(view.logs(finding)),
        "environment": view.environment(finding),
    }


def _compared(point: Compared) -> dict[str, Any]:
    return {
        "point": point.label,
        "first_difference": point.difference.first or None,
        "largest_error": point.difference.absolute,
        "largest_relative_error": point.difference.relative,
    }


def _side(side: Side | None) -> dict[str, Any] | None:
    if side is None:
        return None
    point = {"commit": side.point.commit, "driver": side.point.driver}
    counts = {"fails": side.fails, "runs": side.runs, "median": side.median}
    fails, runs = side.uncounted
    left_aside = {"left_aside": {"fails": fails, "runs": runs}} if fails or runs else {}
    return {**point, **counts, **left_aside}


def _tested(tested: Tested, problem: str) -> dict[str, Any]:
    return {
        "test": tested.test,
        "outcome": tested.outcome,
        "fails": tested.fails,
        "runs": tested.fails + tested.passes,
        "median": tested.median,
        "excerpt": tested.detail or problem,
    }


def dump(report: dict[str, Any]) -> str:
    # CI runners act on "##[" anywhere in a line. To a JSON parser, this spelling is the same text.
    return json.dumps({"schema": SCHEMA, **report}, indent=2).replace("##", "#\\u0023")
