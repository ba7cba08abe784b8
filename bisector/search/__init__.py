"""Runs and costs in, next probes or a verdict out. The search knows indices, and does no I/O."""

from bisector.search.decide import decide
from bisector.search.ends import rate_ruled_out
from bisector.search.posterior import Tally, chance_of_change
from bisector.search.terms import (
    ALONE,
    ANY_FAILURE,
    BATCHED,
    OTHER_MACHINE,
    REUSED_BUILD,
    Answer,
    Hint,
    Metric,
    Question,
    Request,
    Run,
    Seen,
    Situation,
    surplus_builds,
)

__all__ = [
    "ALONE",
    "ANY_FAILURE",
    "BATCHED",
    "OTHER_MACHINE",
    "REUSED_BUILD",
    "Answer",
    "Hint",
    "Metric",
    "Question",
    "Request",
    "Run",
    "Seen",
    "Situation",
    "Tally",
    "chance_of_change",
    "decide",
    "rate_ruled_out",
    "surplus_builds",
]
