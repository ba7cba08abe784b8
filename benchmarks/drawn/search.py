"""Searches a drawn world with the product's own loop, over a real repository."""

from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

from benchmarks.drawn.machines import NEIGHBOUR, TEST, Machines
from benchmarks.drawn.world import World
from benchmarks.simulation import PROVING
from bisector.axes.commits import History
from bisector.engine.result import Result
from bisector.engine.session import Budget, Session
from bisector.engine.trace import trace
from bisector.errors import Fault
from bisector.progress import Progress
from bisector.recipe.schema import Recipe
from bisector.search.terms import MetricRules, Question
from bisector.sources.project import Sources
from bisector.storage.entries import VERSION, Header
from bisector.storage.journal import Journal
from bisector.storage.view import JournalView

MOST_RUNS = 6000  # a search that needs more names no culprit

Score = Literal["named", "open", "wrong"]


class Played(NamedTuple):
    score: Score
    builds: int
    runs: int


def play(seed: int) -> Played:
    world = World(seed)
    with TemporaryDirectory() as name:
        folder = Path(name)
        hashes = world.write(folder / "project")
        (folder / "logs").mkdir()
        sources = Sources(Recipe(repo=str(folder / "project")), folder, str, [])
        sources.scratch = folder
        machines = Machines(world, sources, hashes)
        with closing(sources.clones):
            try:
                result = _search(world, sources, machines, hashes, folder)
            except Fault:  # it stops with no verdict, as it takes the machine to be sick
                return Played("open", machines.builds, machines.runs)
            answer, axis = result.answer, result.axis
            candidates = axis.candidates(answer.before, answer.after)
            if answer.verdict == "found":
                candidates = [axis.names[answer.after]]
    verdict = score(answer.verdict, candidates, hashes[world.culprit])
    return Played(verdict, machines.builds, machines.runs)


def score(verdict: str, candidates: list[str], culprit: str) -> Score:
    """Any claim that the history belies is wrong, also "no change" and a range that misses."""
    if verdict in ("undecided", "untestable"):
        return "open"
    if verdict == "no_change" or culprit not in candidates:
        return "wrong"
    return "named" if verdict == "found" else "open"


def _search(
    world: World, sources: Sources, machines: Machines, hashes: list[str], folder: Path
) -> Result:
    history = History(sources, sources.history, partial(sources.point, driver=None))
    journal = Journal(JournalView(folder, Header(VERSION, "", "", "commits", "", "")))
    metric = MetricRules() if "drift" in world.troubles else None
    question = Question(metric=metric, builds=True, incremental=not metric, **PROVING)
    tests = dict.fromkeys([NEIGHBOUR, TEST] if world.has_neighbour else [TEST])
    budgets = [world.random.randint(1, 30)] if "an interruption" in world.troubles else []
    for job, runs in enumerate([*budgets, MOST_RUNS]):
        machines.restart()
        session = Session(journal, machines, question, Budget(runs), Progress(), f"job {job}")
        result = trace(session, history.axis(hashes[0], hashes[-1]), tests)[TEST]
    return result
