"""A search that keeps to a part of its axis."""

from dataclasses import replace

from bisector.search.terms import Question, Runs


def within(window: range, runs: Runs, question: Question) -> tuple[Runs, Question]:
    counted = {run: count for run, count in runs.items() if run.at in window}
    judged = {at: is_bad for at, is_bad in question.judged.items() if at in window}
    return counted, replace(question, reach=question.within_reach(window), judged=judged)
