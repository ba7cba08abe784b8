"""Works out which failure the search should trace, and corrects runs whose outcome misleads.

A failure has a signature, such as an exception's type, and a symptom, which stands for its message.
"""

from collections import Counter, defaultdict
from collections.abc import Callable

from bisector.model import EXIT_PREFIX, IMPORT_PREFIX, RETRIED, Outcome
from bisector.search.constants import RANDOM_SYMPTOMS
from bisector.search.terms import ANY_FAILURE, Failure, Run, Runs


def is_own_failure(run: Run) -> bool:
    """Returns whether the test itself failed. An import error only shows a broken point."""
    return run.outcome is Outcome.FAIL and not run.failure.signature.startswith(IMPORT_PREFIX)


def count_at(runs: Runs, at: int, failure: Failure) -> int:
    """Returns how often the test has failed in this way at this point."""
    failing = (run for run in runs if run.at == at and run.outcome is Outcome.FAIL)
    return sum(runs[run] for run in failing if failure.covers(run.failure))


def usual_at(runs: Runs, at: int) -> Failure | None:
    """Returns the way in which the test usually fails at this point, or None if it never has."""
    return failure_to_trace({run: count for run, count in runs.items() if run.at == at})


def failure_to_trace(runs: Runs, asked: Failure | None = None) -> Failure | None:
    """Returns the usual failure of the newer end, or of the older end if only that one fails.

    `asked` is a failure that a log or an outer search has named. The result is then that failure,
    or a more specific form of it.
    """
    results = _passes_and_failures(runs)
    if asked == ANY_FAILURE or not results:
        return asked
    old, new = min(run.at for run in results), max(run.at for run in results)
    passing = {run.at for run in results if run.outcome is Outcome.PASS}

    def is_candidate(run: Run) -> bool:
        if run.outcome is not Outcome.FAIL:
            return False
        if asked:
            return asked.covers(run.failure) and run.failure.signature != RETRIED
        if is_own_failure(run) or old == new:
            return True
        # An import error is worth tracing only if it is at one end, and the other end passes.
        return (run.at == old and new in passing) or (run.at == new and old in passing)

    counts: Counter[tuple[int, Failure]] = Counter()
    unprovoked: set[tuple[int, Failure]] = set()  # no other test had failed before these
    for run in filter(is_candidate, results):
        counts[run.at, run.failure] += runs[run]
        if not run.after_failure:
            unprovoked.add((run.at, run.failure))
    if not counts:
        return asked

    # A failure that shows at both ends, although the test can pass at one, is an old flake.
    at_old = {failure for at, failure in counts if at == old}
    at_new = {failure for at, failure in counts if at == new}
    old_flakes = at_old & at_new if {old, new} & passing else set()

    def rank(key: tuple[int, Failure]) -> tuple[object, ...]:
        at, failure = key
        has_output = failure.signature != RETRIED
        return (
            has_output,
            at == new,
            at == old,
            key in unprovoked,
            failure not in old_flakes,
            counts[key],
            key,
        )

    _, best = max(counts, key=rank)
    return best


def with_symptoms_merged(runs: Runs) -> Runs:
    """Treats the symptoms that one build has shown under one signature as a single failure.

    A first run may print more than its repeats do. A message with a random name in it even differs
    in every run, and then only the signature is kept.
    """
    symptoms: dict[tuple[int, str, str], Counter[int]] = defaultdict(Counter)
    for run, count in runs.items():
        if run.failure.symptom and not run.after_failure:
            symptoms[run.at, run.build, run.failure.signature][run.failure.symptom] += count
    merged_into: dict[Failure, Failure] = {}
    random_signatures = set()
    for (_, _, signature), counts in symptoms.items():
        has_majority = 2 * max(counts.values()) > counts.total()
        if len(counts) >= RANDOM_SYMPTOMS and not has_majority:
            random_signatures.add(signature)
        elif len(counts) > 1:
            variants = [Failure(signature, symptom) for symptom in counts]
            first = min(merged_into.get(variant, variant) for variant in variants)
            merged_into |= dict.fromkeys(variants, first)

    def merge(run: Run) -> Run:
        failure = run.failure
        if failure.signature in random_signatures:
            failure = Failure(failure.signature)
        return run._replace(failure=merged_into.get(failure, failure))

    return _map_runs(runs, merge) if merged_into or random_signatures else runs


def differ_on_clean_builds(runs: Runs) -> bool:
    """Returns whether some point fails on clean and on reused builds, but never in the same way."""
    clean: dict[int, set[Failure]] = defaultdict(set)
    reused: dict[int, set[Failure]] = defaultdict(set)
    for run in runs:
        if run.outcome is Outcome.FAIL and not (run.after_failure or run.prebuilt):
            by_point = clean if run.clean else reused
            by_point[run.at].add(run.failure)
    return any(not _overlap(clean[at], reused[at]) for at in clean.keys() & reused.keys())


def good_end_fails_at_exit(runs: Runs) -> bool:
    """Returns whether the test fails at one end, and only its process's exit fails at the other."""
    results = _passes_and_failures(runs)
    if not any(map(_fails_at_exit, results)):
        return False
    old, new = min(run.at for run in results), max(run.at for run in results)
    ordinary = [run for run in results if not _fails_at_exit(run)]
    for good, bad in ((old, new), (new, old)):
        good_only_fails_at_exit = all(run.at != good for run in ordinary)
        bad_fails_itself = any(run.at == bad and is_own_failure(run) for run in ordinary)
        if good_only_fails_at_exit and bad_fails_itself:
            return True
    return False


def without_failures_at_exit(runs: Runs) -> Runs:
    """Counts a run as a pass if the test passed, and its process failed only afterwards."""

    def ignore_exit(run: Run) -> Run:
        if not _fails_at_exit(run):
            return run
        return run._replace(outcome=Outcome.PASS, failure=Failure(), after_failure=False)

    return _map_runs(runs, ignore_exit)


def with_hidden_skips_exposed(runs: Runs) -> Runs:
    """Counts a pass as a skip if it seems to have skipped the case that fails elsewhere.

    A test may be a whole runner with many cases. That also exits with 0 if it skips the failing
    one. The sign is that it skips more cases than the nearest failing run, and passes no more.
    """
    failing = [run for run in runs if run.outcome is Outcome.FAIL]
    if not failing or not any(run.cases[1] for run in runs):
        return runs

    def expose_skip(run: Run) -> Run:
        nearest = min(failing, key=lambda other: abs(other.at - run.at))
        passed, skipped = run.cases
        passed_there, skipped_there = nearest.cases
        is_skip = run.outcome is Outcome.PASS and skipped > skipped_there and passed <= passed_there
        return run._replace(outcome=Outcome.SKIPPED) if is_skip else run

    return _map_runs(runs, expose_skip)


def _passes_and_failures(runs: Runs) -> list[Run]:
    return [run for run in runs if run.outcome in (Outcome.PASS, Outcome.FAIL)]


def _overlap(these: set[Failure], those: set[Failure]) -> bool:
    return any(one.covers(other) or other.covers(one) for one in these for other in those)


def _fails_at_exit(run: Run) -> bool:
    return run.failure.signature.startswith(EXIT_PREFIX)


def _map_runs(runs: Runs, convert: Callable[[Run], Run]) -> Runs:
    """Converts each run, and adds up the counts of those that become equal."""
    counts: Counter[Run] = Counter()
    for run, count in runs.items():
        counts[convert(run)] += count
    return counts
