"""Decides which inputs tell the two sides apart, and proves it of the smallest.

An input is accepted if it fails on the bad side as it did in the search, and passes on the good
side. That is a quick look, on reused builds and with few runs. A wrong refusal only leaves the
input larger. A wrong acceptance is caught by the proof, which has clean builds and more runs.
"""

from itertools import islice
from math import ceil, log

from bisector.commands import earlier
from bisector.commands.shrink.reducers import Reduce, ReducerFailed
from bisector.commands.shrink.sides import Sides, size_of
from bisector.model import Finding, Observation, Outcome
from bisector.runners.symptoms import vocabulary
from bisector.search.constants import MIN_REPEATS, MIN_RUNS_A_SIDE

_QUICK_CONFIDENCE = 0.95  # smaller pieces get another look, so a miss costs only runs
_ROUNDS = 3
_MORE_CARE = 4  # times the runs, after the proof has refuted an input


class CannotTell(Exception):
    """Why there is no result, and the output that shows it."""

    def __init__(self, why: str, excerpt: str = "") -> None:
        super().__init__(why)
        self.excerpt = excerpt


class Shrinker:
    def __init__(
        self, sides: Sides, found: Finding, failures: list[Observation], original: bytes
    ) -> None:
        self.smallest = original  # of those that were accepted
        self.complaint = ""  # of a reducer that stopped half way
        self.sides, self.found, self.original = sides, found, original
        self._options = sides.config.options
        self._symptoms = [seen.symptom for seen in failures]  # of each such failure in the search
        printed = (seen.detail for seen in failures)
        self._vocabulary = vocabulary("\n".join([*printed, original.decode(errors="replace")]))
        self._repeats = 1  # in a quick look
        self._refuted: set[bytes] = set()

    def shrink(self, reduce: Reduce) -> None:
        """Once this has returned, `smallest` is proven."""
        rate, doubt = self._prove(self.original)
        if doubt:
            raise doubt
        self._repeats = self._runs_to_see(rate, _QUICK_CONFIDENCE)
        self.sides.builds_interfere |= self._is_undone_by_the_good_build(rate)
        if self._tells_apart(b""):
            raise CannotTell(
                f"the two sides differ in the same way when {self.sides.path} is empty, so the "
                "test does not need its lines, or a step ignores or overwrites our copy"
            )
        proven = self.original
        for _ in range(_ROUNDS):
            self.smallest = proven
            self._reduce(reduce)
            rate, doubt = self._prove(self.smallest)
            if doubt and not rate:  # more runs on the same reused builds would not help
                raise doubt
            needed = self._runs_to_see(rate, _QUICK_CONFIDENCE)
            if doubt:
                self._refuted.add(self.smallest)
                self._repeats = max(needed, _MORE_CARE * self._repeats)
            elif needed >= 2 * self._repeats:  # it is flakier than we took it for
                proven, self._repeats = self.smallest, needed
            else:
                return
            self.sides.session.tell(f"It is flaky. Going on with {self._repeats} runs an input.")
        if doubt:
            raise doubt

    def is_the_failure(self, seen: Observation) -> bool:
        if seen.outcome is not Outcome.FAIL or seen.signature != self.found.signature:
            return False
        if self.sides.config.recipe.test.match:
            return seen.matched
        if len(set(self._symptoms)) > max(1, len(self._symptoms) / 2):
            # The message has something random in it, so only the words that always came count.
            shared = set.intersection(*(set(each.split()) for each in self._symptoms))
            return shared <= set(seen.symptom.split())
        return not self._symptoms or (seen.symptom in self._symptoms and not self._says_more(seen))

    def _says_more(self, seen: Observation) -> bool:
        """A plain command may end with the same last line, whatever went wrong above it."""
        is_plain = (
            self.sides.config.recipe.test.runner == "command" and not self._options.build_only
        )
        if not is_plain or "Traceback (most recent call last)" in seen.detail:
            return False
        return not vocabulary(seen.detail) <= self._vocabulary

    def _is_undone_by_the_good_build(self, rate: float) -> bool:
        """As where both install to one place. Then no input would fail on a kept build."""
        sides, recipe = self.sides, self.sides.config.recipe
        if recipe.container or not recipe.build.scripts or self._options.build_only:
            return False
        made = len(self._failures(self.original)[1])  # these came before the good side's build
        wanted = self._runs_to_see(rate, self._options.confidence)
        later = islice(sides.runs(sides.bad, self.original), made, made + wanted)
        return not any(map(self.is_the_failure, later))

    def _reduce(self, reduce: Reduce) -> None:
        try:
            reduce(self.smallest, self._accepts)
        except ReducerFailed as error:
            self.complaint, _, output = str(error).partition(":\n")
            if self.smallest == self.original:
                raise CannotTell(self.complaint, output) from error

    def _accepts(self, content: bytes) -> bool:
        if content in self._refuted or not self._tells_apart(content):
            return False
        self.smallest = min(content, self.smallest, key=len)
        return True

    def _tells_apart(self, content: bytes) -> bool:
        sides = self.sides
        sides.rebuild_in_place()
        sides.start_both(content)
        runs = islice(sides.runs(sides.bad, content), self._repeats)
        # One other failure may be chance. After a second, the input is most likely malformed.
        odd = islice((seen for seen in runs if seen.outcome is not Outcome.PASS), MIN_RUNS_A_SIDE)
        if not any(map(self.is_the_failure, odd)):
            return False
        runs = islice(sides.runs(sides.good, content), self._repeats)
        return all(seen.outcome is Outcome.PASS for seen in runs)

    def _prove(self, content: bytes) -> tuple[float, CannotTell | None]:
        """How often it fails on the bad side, and why it is no result, if it is none."""
        sides, is_whole = self.sides, content == self.original
        subject = f"the whole of {sides.path}" if is_whole else f"the input of {size_of(content)}"
        failures, runs = self._failures(content)
        if not failures:
            why = f"with {subject}, {sides.bad.label} does not fail as it did in the search"
            if not is_whole:
                why = f"{subject} failed only where other inputs had been built or run before"
                why += "; set `build.incremental: false` in the recipe"
            return 0, CannotTell(why, runs[-1].detail)
        rate = len(failures) / len(runs)
        rarest = self._rarest if rate == 1 else min(self._rarest, rate / 2)
        wanted = self._runs_to_see(rarest, self._options.confidence)
        for seen in islice(sides.runs(sides.good, content, clean=True), wanted):
            if seen.outcome is not Outcome.PASS:
                why = f"with {subject}, {sides.good.label} does not pass either"
                return rate, CannotTell(f"{why} ({seen.signature or seen.outcome})", seen.detail)
        return rate, None

    def _failures(self, content: bytes) -> tuple[list[Observation], list[Observation]]:
        """Runs the bad side until its rate is roughly known. Also returns all of the runs."""
        wanted = 1 if self._options.build_only or self._rarest == 1 else MIN_REPEATS
        patience = self._runs_to_see(self._rarest, self._options.confidence)
        failures, runs, misses = [], [], 0
        for seen in self.sides.runs(self.sides.bad, content, clean=True):
            runs.append(seen)
            misses += 1
            if self.is_the_failure(seen):
                failures.append(seen)
                misses = 0
            if len(failures) == wanted or misses == patience or seen.outcome is Outcome.UNBUILT:
                break
        return failures, runs

    @property
    def _rarest(self) -> float:
        """The rate of failure that the proof rules out."""
        if self._options.min_rate:
            return self._options.min_rate
        rate = earlier.rate_to_rule_out(self.found)
        return rate if self._repeats == 1 else min(rate, 1 / self._repeats)

    def _runs_to_see(self, rate: float, confidence: float) -> int:
        if rate == 1 or self._options.build_only:
            return 1
        return ceil(log(1 - confidence) / log(1 - rate))
