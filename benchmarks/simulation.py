"""Drives the product's search against a simulated test, with its rule for keeping builds."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from bisector.model import Outcome
from bisector.search import Answer, Question, Run, Situation, decide, surplus_builds


@dataclass
class Trial:
    answer: Answer
    builds: int
    runs: int
    rounds: int

    @property
    def culprit(self) -> int | None:
        return self.answer.after if self.answer.verdict == "found" else None


def flaky_test(culprit: int, before: float, after: float, random: Random) -> Callable[[int], Run]:
    def run(index: int) -> Run:
        if random.random() < (after if index >= culprit else before):
            return Run(index, Outcome.FAIL, "AssertionError")
        return Run(index, Outcome.PASS)

    return run


def simulate(
    question: Question, run: Callable[[int], Run], build_cost: float = 1, workers: int = 1
) -> Trial:
    """Search to the end. A round is a step in which at least one worker builds."""
    seen: Counter[Run] = Counter()
    built: list[int] = []
    builds = rounds = 0
    while True:
        step = decide(seen, question, Situation(frozenset(built), build_cost, free_slots=workers))
        if isinstance(step, Answer):
            return Trial(step, builds, seen.total(), rounds)
        indices = step.indices[:workers]
        if not indices:
            raise RuntimeError("the search waits, but nothing is under way")
        new = [index for index in indices if index not in built]
        builds += len(new)
        rounds += bool(new)
        seen.update(map(run, indices))
        built = [index for index in built if index not in indices] + list(indices)
        for index in surplus_builds(built, {step.so_far.before, step.so_far.after, *indices}):
            built.remove(index)
