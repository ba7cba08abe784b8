"""Small steps that several commands share."""

from collections.abc import Sequence
from dataclasses import replace

from bisector.conclusions import Finding, Note, NoteKind
from bisector.engine.session import Session
from bisector.model import Probe
from bisector.probe.job import Job


def probe_once(session: Session, job: Job, announcement: str = "") -> Probe | None:
    """Returns the journal's first probe of the job's point, and runs the job if there is none.

    The announcement is shown only if the job has to run. Returns None if the budget is spent.
    """
    if not session.journal.probes_at(job.point):
        if announcement:
            session.tell_once(announcement)
        session.probe_all([job])
    probes = session.journal.probes_at(job.point)
    return probes[0] if probes else None


def as_range(finding: Finding, summary: str, why: str, candidates: Sequence[str] = ()) -> Finding:
    """Turns a finding into a range, because the step that it blames covers several causes."""
    return replace(
        finding,
        verdict="range",
        summary=summary,
        culprit=None,
        candidates=tuple(candidates),
        notes=(*finding.notes, Note(NoteKind.OBSTACLE, why)),
    )
