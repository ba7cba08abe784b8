"""Restricts a search to a window: a range of neighbouring points on its axis."""

from dataclasses import replace

from bisector.search.terms import Question, Runs


def within(window: range, runs: Runs, question: Question) -> tuple[Runs, Question]:
    """Returns the runs inside the window, and the question with everything outside it left out."""
    counted = {run: count for run, count in runs.items() if run.at in window}
    judged = {at: is_bad for at, is_bad in question.judged.items() if at in window}
    return counted, replace(question, reach=question.within_reach(window), judged=judged)
