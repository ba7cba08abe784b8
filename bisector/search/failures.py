"""Which failure a test's runs are about, and which of them fail in that way."""

from collections import Counter, defaultdict
from collections.abc import Callable

from bisector.model import EXIT_PREFIX, IMPORT_PREFIX, RETRIED, Outcome
from bisector.search.constants import RANDOM_SYMPTOMS
from bisector.search.terms import ANY_FAILURE, Failure, Run, Runs


def is_own_failure(run: Run) -> bool:
    """An import error says that the point is broken, and nothing about the test."""
    return run.outcome is Outcome.FAIL and not run.failure.signature.startswith(IMPORT_PREFIX)


def shows(runs: Runs, at: int, failure: Failure) -> int:
    """How often the test has failed so at this point."""
    failing = (run for run in runs if run.at == at and run.outcome is Outcome.FAIL)
    return sum(runs[run] for run in failing if failure.covers(run.failure))


def usual_at(runs: Runs, at: int) -> Failure | None:
    return of_the_failing_end({run: count for run, count in runs.items() if run.at == at})


def of_the_failing_end(runs: Runs, asked: Failure | None = None) -> Failure | None:
    """The usual failure of the newer end, or of the older one where only that fails.

    `asked` is what a log or an outer search says. The answer is then that, or a finer form of it.
    """
    results = [run for run in runs if run.outcome in (Outcome.PASS, Outcome.FAIL)]
    if asked == ANY_FAILURE or not results:
        return asked
    old, new = min(run.at for run in results), max(run.at for run in results)
    passing = {run.at for run in results if run.outcome is Outcome.PASS}

    def is_candidate(run: Run) -> bool:
        if run.outcome is not Outcome.FAIL:
            return False
        if asked:
            return asked.covers(run.failure) and run.failure.signature != RETRIED
        return is_own_failure(run) or {old: new, new: old}.get(run.at) in passing or old == new

    # A failure that may be another test's doing ranks below one that cannot be.
    counts: Counter[tuple[int, Failure]] = Counter()
    by_itself: set[tuple[int, Failure]] = set()
    for run in filter(is_candidate, results):
        counts[run.at, run.failure] += runs[run]
        if not run.after_failure:
            by_itself.add((run.at, run.failure))
    if not counts:
        return asked

    # One that shows at both ends, though the test can pass at one, is an old flake.
    at_old, at_new = ({failure for at, failure in counts if at == end} for end in (old, new))
    flakes = at_old & at_new if {old, new} & passing else set()

    def rank(key: tuple[int, Failure]) -> tuple[object, ...]:
        at, failure = key
        is_told = failure.signature != RETRIED
        return (
            is_told,
            at == new,
            at == old,
            key in by_itself,
            failure not in flakes,
            counts[key],
            key,
        )

    return max(counts, key=rank)[1]


def with_symptoms_joined(runs: Runs) -> Runs:
    """Symptoms that one build has shown under one signature are taken for one failure.

    A first run may print more than its repeats. A message with a random name in it even differs at
    each run, and then only its signature tells.
    """
    symptoms: dict[tuple[int, str, str], Counter[int]] = defaultdict(Counter)
    for run, count in runs.items():
        if run.failure.symptom and not run.after_failure:
            symptoms[run.at, run.build, run.failure.signature][run.failure.symptom] += count
    joined: dict[Failure, Failure] = {}
    random = set()
    for (*_, signature), seen in symptoms.items():
        if len(seen) >= RANDOM_SYMPTOMS and 2 * max(seen.values()) <= seen.total():
            random.add(signature)
        elif len(seen) > 1:
            ways = [Failure(signature, symptom) for symptom in seen]
            first = min(joined.get(way, way) for way in ways)
            joined |= dict.fromkeys(ways, first)

    def reading(run: Run) -> Run:
        failure = run.failure
        plain = Failure(failure.signature) if failure.signature in random else failure
        return run._replace(failure=joined.get(plain, plain))

    return _reread(runs, reading) if joined or random else runs


def differ_on_clean_builds(runs: Runs) -> bool:
    """Is there a point whose clean builds fail, but never in a way that its reused builds do?"""
    clean: dict[int, set[Failure]] = defaultdict(set)
    reused: dict[int, set[Failure]] = defaultdict(set)
    for run in runs:
        if run.outcome is Outcome.FAIL and not (run.after_failure or run.prebuilt):
            (clean if run.clean else reused)[run.at].add(run.failure)
    return any(
        not any(one.covers(other) or other.covers(one) for one in clean[at] for other in reused[at])
        for at in clean.keys() & reused.keys()
    )


def fails_at_exit_anyway(runs: Runs) -> bool:
    """The test itself passes at one end and fails at the other, but no process there ends well."""
    results = [run for run in runs if run.outcome in (Outcome.PASS, Outcome.FAIL)]
    if not any(map(_is_at_exit, results)):
        return False
    ends = min(run.at for run in results), max(run.at for run in results)
    others = [run for run in results if not _is_at_exit(run)]
    return any(
        all(run.at != end for run in others)
        and any(run.at == other and is_own_failure(run) for run in others)
        for end, other in (ends, ends[::-1])
    )


def without_failures_at_exit(runs: Runs) -> Runs:
    def as_the_test_ended(run: Run) -> Run:
        if not _is_at_exit(run):
            return run
        return run._replace(outcome=Outcome.PASS, failure=Failure(), after_failure=False)

    return _reread(runs, as_the_test_ended)


def without_skips_as_passes(runs: Runs) -> Runs:
    """A test may be a whole runner. It also exits with 0 once its failing case is skipped."""
    failing = [run for run in runs if run.outcome is Outcome.FAIL]
    if not failing or not any(run.cases[1] for run in runs):
        return runs

    def as_skipped(run: Run) -> Run:
        nearest = min(failing, key=lambda other: abs(other.at - run.at))
        (passed, skipped), (passed_there, skipped_there) = run.cases, nearest.cases
        is_skip = run.outcome is Outcome.PASS and skipped > skipped_there and passed <= passed_there
        return run._replace(outcome=Outcome.SKIPPED) if is_skip else run

    return _reread(runs, as_skipped)


def _is_at_exit(run: Run) -> bool:
    return run.failure.signature.startswith(EXIT_PREFIX)


def _reread(runs: Runs, reading: Callable[[Run], Run]) -> Runs:
    counts: Counter[Run] = Counter()
    for run, count in runs.items():
        counts[reading(run)] += count
    return counts
