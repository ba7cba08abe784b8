"""The search: runs and costs in, next probes or a verdict out. It knows indices, and does no I/O."""

from bisector.search.decide import decide
from bisector.search.terms import (
    ALONE,
    ANY_FAILURE,
    Answer,
    Hint,
    Metric,
    Question,
    Request,
    Run,
    Situation,
    surplus_builds,
)

__all__ = [
    "ALONE",
    "ANY_FAILURE",
    "Answer",
    "Hint",
    "Metric",
    "Question",
    "Request",
    "Run",
    "Situation",
    "decide",
    "surplus_builds",
]
