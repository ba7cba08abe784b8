"""Decides which inputs tell the two sides apart, and proves that the smallest one does.

A reducer proposes inputs. One is accepted if it fails on the bad side as it did in the search, and
passes on the good side. If the test failed with "wrong sum: 4", then "wrong sum: 7" is the same
failure, and "syntax error" is not.

That check is quick: it uses incremental builds and few runs. A wrong refusal only leaves the input
larger. A wrong acceptance is caught by the proof of the smallest input, which uses clean builds and
more runs. If the proof refutes the input, or shows that the test is flakier than it seemed, the
reducer runs again with more runs for each input.
"""

from itertools import islice
from math import ceil, log

from bisector.commands import earlier
from bisector.commands.shrink.reducers import Reduce, ReducerFailed
from bisector.commands.shrink.sides import Sides, size_of
from bisector.conclusions import Finding
from bisector.model import Observation, Outcome
from bisector.runners.symptoms import vocabulary
from bisector.search.constants import MIN_REPEATS, MIN_RUNS_A_SIDE

# How sure the quick check is to catch a flaky failure. After a miss, the reducer tries to drop the
# same lines in smaller pieces, so a miss only costs runs.
_QUICK_CONFIDENCE = 0.95
_MOST_ROUNDS = 3  # of reducing and proving
_RUNS_FACTOR = 4  # the quick check takes this many times the runs once the proof has refuted it


class CannotTell(Exception):
    """Shrinking has no result. The message says why, and `excerpt` is output that shows it."""

    def __init__(self, why: str, excerpt: str = "") -> None:
        super().__init__(why)
        self.excerpt = excerpt


class Shrinker:
    """Shrinks one input for one finding. `failures` are that finding's runs in the search."""

    def __init__(
        self, sides: Sides, found: Finding, failures: list[Observation], original: bytes
    ) -> None:
        self.sides = sides
        self.found = found
        self.original = original
        self.smallest = original  # the smallest input accepted so far
        self.reducer_error = ""  # set if the reducer stopped before it was done
        self._options = sides.config.options
        self._symptoms = [run.symptom for run in failures]
        printed = (run.detail for run in failures)
        self._vocabulary = vocabulary("\n".join([*printed, original.decode(errors="replace")]))
        self._repeats = 1  # the runs on each side in a quick check
        self._refuted: set[bytes] = set()  # the inputs that were accepted, but failed the proof

    def shrink(self, reduce: Reduce) -> None:
        """Leaves a proven input in `smallest`, or raises CannotTell or OutOfBudget."""
        rate, refutation = self._prove(self.original)
        if refutation:
            raise refutation
        self._repeats = self._runs_to_see(rate, _QUICK_CONFIDENCE)
        if self._good_build_overwrites_bad(rate):
            self.sides.builds_interfere = True
        if self._tells_apart(b""):
            raise CannotTell(
                f"the two sides differ in the same way when {self.sides.path} is empty, so the "
                "test does not need its lines, or a step ignores or overwrites bisector's copy"
            )
        self._reduce_until_proven(reduce)

    def _reduce_until_proven(self, reduce: Reduce) -> None:
        """Reduces and proves, and does so again with more runs if the test turns out flaky."""
        proven = self.original
        for _ in range(_MOST_ROUNDS):
            self.smallest = proven
            self._reduce(reduce)
            rate, refutation = self._prove(self.smallest)
            if refutation and not rate:  # more runs on the same reused builds would not help
                raise refutation
            needed = self._runs_to_see(rate, _QUICK_CONFIDENCE)
            if refutation:
                self._refuted.add(self.smallest)
                self._repeats = max(needed, _RUNS_FACTOR * self._repeats)
            elif needed >= 2 * self._repeats:  # flakier than it seemed, so more may go
                proven = self.smallest
                self._repeats = needed
            else:
                return
            self.sides.session.tell_once(
                f"The test is flaky. Going on with {self._repeats} runs for each input."
            )
        if refutation:
            raise refutation

    def is_the_failure(self, run: Observation) -> bool:
        """Whether a run fails in the way that the test did in the search."""
        if run.outcome is not Outcome.FAIL or run.signature != self.found.signature:
            return False
        if self.sides.config.recipe.test.match:
            return run.matched
        if not self._symptoms:
            return True
        message_varies = len(set(self._symptoms)) > max(1, len(self._symptoms) / 2)
        if message_varies:  # then only the words that every message had count
            shared = set.intersection(*(set(each.split()) for each in self._symptoms))
            return shared <= set(run.symptom.split())
        return run.symptom in self._symptoms and not self._prints_new_words(run)

    def _prints_new_words(self, run: Observation) -> bool:
        """Whether a plain command printed words that neither the failure nor the input had.

        Such a command may end with the same last line, whatever went wrong above it.
        """
        runner = self.sides.config.recipe.test.runner
        is_plain = runner == "command" and not self._options.build_only
        if not is_plain or "Traceback (most recent call last)" in run.detail:
            return False
        return not vocabulary(run.detail) <= self._vocabulary

    def _good_build_overwrites_bad(self, rate: float) -> bool:
        """Whether the bad side has stopped failing since the good side was built.

        That happens when both install to one place. No input would then fail on a kept build.
        """
        sides, recipe = self.sides, self.sides.config.recipe
        if recipe.container or not recipe.build.scripts or self._options.build_only:
            return False
        _, before_good_build = self._sample_bad_side(self.original)
        made = len(before_good_build)
        wanted = self._runs_to_see(rate, self._options.confidence)
        later = islice(sides.runs(sides.bad, self.original), made, made + wanted)
        return not any(map(self.is_the_failure, later))

    def _reduce(self, reduce: Reduce) -> None:
        """Runs the reducer. Its crash is fatal only if it has not found anything smaller yet."""
        try:
            reduce(self.smallest, self._accepts)
        except ReducerFailed as error:
            self.reducer_error = str(error)
            if self.smallest == self.original:
                raise CannotTell(self.reducer_error, error.output) from error

    def _accepts(self, content: bytes) -> bool:
        if content in self._refuted or not self._tells_apart(content):
            return False
        self.smallest = min(content, self.smallest, key=len)
        return True

    def _tells_apart(self, content: bytes) -> bool:
        """The quick check: whether an input fails on the bad side, and passes on the good side."""
        sides = self.sides
        sides.check_rebuild_in_place()
        sides.probe_both_at_once(content)
        runs = islice(sides.runs(sides.bad, content), self._repeats)
        # One other failure may be chance. After a second, the input is most likely malformed.
        not_passing = (run for run in runs if run.outcome is not Outcome.PASS)
        if not any(map(self.is_the_failure, islice(not_passing, MIN_RUNS_A_SIDE))):
            return False
        runs = islice(sides.runs(sides.good, content), self._repeats)
        return all(run.outcome is Outcome.PASS for run in runs)

    def _prove(self, content: bytes) -> tuple[float, CannotTell | None]:
        """Checks on clean builds that an input tells the two sides apart.

        Returns the failure rate on the bad side, and the reason if the input does not.
        """
        sides = self.sides
        is_whole = content == self.original
        subject = f"the whole of {sides.path}" if is_whole else f"the input of {size_of(content)}"
        failures, runs = self._sample_bad_side(content)
        if not failures:
            if is_whole:
                why = (
                    f"with {subject}, the bad side ({sides.bad.label}) does not fail as it did in "
                    "the search"
                )
            else:
                why = (
                    f"{subject} failed only where other inputs had been built or run before; "
                    "set `build.incremental: false` in the recipe"
                )
            return 0, CannotTell(why, runs[-1].detail)
        rate = len(failures) / len(runs)
        rarest = self._rate_to_rule_out
        if rate < 1:
            rarest = min(rarest, rate / 2)
        wanted = self._runs_to_see(rarest, self._options.confidence)
        for run in islice(sides.runs(sides.good, content, clean=True), wanted):
            if run.outcome is not Outcome.PASS:
                why = f"with {subject}, the good side ({sides.good.label}) does not pass either"
                return rate, CannotTell(f"{why}: {run.signature or run.outcome}", run.detail)
        return rate, None

    def _sample_bad_side(self, content: bytes) -> tuple[list[Observation], list[Observation]]:
        """Runs a clean build of the bad side until its failure rate is roughly known.

        Returns the runs that show the failure, and all of the runs.
        """
        wanted = 1 if self._options.build_only or self._rate_to_rule_out == 1 else MIN_REPEATS
        patience = self._runs_to_see(self._rate_to_rule_out, self._options.confidence)
        failures = []
        runs = []
        misses = 0  # in a row
        for run in self.sides.runs(self.sides.bad, content, clean=True):
            runs.append(run)
            misses += 1
            if self.is_the_failure(run):
                failures.append(run)
                misses = 0
            if len(failures) == wanted or misses == patience or run.outcome is Outcome.UNBUILT:
                break
        return failures, runs

    @property
    def _rate_to_rule_out(self) -> float:
        """The lowest failure rate that the proof must rule out on the good side."""
        if self._options.min_rate:
            return self._options.min_rate
        rate = earlier.rate_to_rule_out(self.found)
        return rate if self._repeats == 1 else min(rate, 1 / self._repeats)

    def _runs_to_see(self, rate: float, confidence: float) -> int:
        """Returns how many runs show a failure of this rate at least once, at this confidence."""
        if rate == 1 or self._options.build_only:
            return 1
        return ceil(log(1 - confidence) / log(1 - rate))
