"""Every tuned number of the search, with its reason. "The benchmark" is benchmarks/flaky.py."""

# How often a test fails on one side of the change.
NEVER, SOMETIMES, ALWAYS = range(3)

# Prior weights for (before, after), and for no change; together they sum to 1. Steady failures are
# the most common, but leaning harder on them blames wrong points. Chosen by the benchmark.
CHANGE_PRIOR = {
    (NEVER, ALWAYS): 0.30,
    (ALWAYS, NEVER): 0.30,
    (NEVER, SOMETIMES): 0.07,
    (SOMETIMES, NEVER): 0.07,
    (SOMETIMES, ALWAYS): 0.02,
    (ALWAYS, SOMETIMES): 0.02,
    (SOMETIMES, SOMETIMES): 0.06,
}
NO_CHANGE_PRIOR = {NEVER: 0.08, ALWAYS: 0.05, SOMETIMES: 0.03}

# Where to probe.
WORTH_LOOKING = 0.8  # below this chance of a change, runs go to the ends; chosen by the benchmark
RAREST = 0.2  # of `min_rate`: a failure that has shown is followed down to this; a guess
STILL_RELEVANT = 0.01  # probes in a stretch with less chance than this are cancelled; a guess
SPARE_REPEAT = 0.25  # free slots take repeats with this share of the best one's gain; a guess
TURN_GROWTH = 3  # an end that must be rebuilt waits for this many times its runs: few changeovers
URGENT = 100.0  # the worth of probes that all else waits for; others gain a bit at most
PRIOR_ALLOWANCE = 2  # the builds that a wrong prior may cost beyond halving, as the manual promises
BESIDE_HEAVY = 0.5  # bits for a cut that shows one side of a step with all the weight; a guess
FAILS_BEFORE_OLDER_END = 2  # inside the range; after so many, "no change" is nearly as likely

# Stepping round points that cannot be tested. Guesses, which keep the bound that the tests check.
SHORT_STRETCH = 8  # one this short is tried point by point before it is called broken
BREAKAGE_REACH = 4  # the points that a lone broken one is expected to take with it
ENCLOSED_ODDS = 4  # a point between two broken ones is this much less likely to work
SAMPLES_PER_GAP = 16  # the score is smooth, so a few evenly spread points stand for a gap

# What to believe.
UNUSABLE_PER_USABLE = 4  # a build with more runs wasted per result is of no use; a guess
USELESS_PER_USEFUL = 2  # a point with more such builds per useful one is given up; a guess
REFUTED = 0.01  # runs are set aside if the others would disagree so by chance less often than this
BUILDS_DISAGREE = 0.001  # the same for builds; lower, as counting per build is dear
MATERIAL_GAP = 0.25  # of a metric's step: builds that differ by less agree; chosen by the benchmark
NO_SPELL = 0.001  # the same for passes in a row between failures; lower, as many points are tried
RANDOM_SYMPTOMS = 3  # so many different ones at one point, with none the usual, mean nothing

# What must be seen before a verdict.
MOST_OTHER_FAILURES = 2  # that are followed back in search of a pass; each costs a search
SUREST_RATE = 0.99  # a steady failure's, where the runs that rule it out are counted
CURE_ODDS = 100  # as BUILD_ODDS, for a revert; a steady test then runs twice
MOST_TRIAL_RUNS = 2000  # on one build of the proof; only rates that are nearly equal need more
LUCKY_BUILDS = 2  # more passing builds after the second; chosen by benchmarks/worlds.py
MIN_REPEATS = 6  # a flaky failure can look steady all the way down; chosen by the benchmark
MIN_RUNS_A_SIDE = 2  # so that neither side is a single run
BUILD_ODDS = 10  # how much a build's runs must favour one side's rate over the other's; a guess
COMPARISONS_A_BUILD = 3  # their median survives an outlier
COMPARISONS_BEFORE_A_SLOPE = 40  # more than a clear step takes; a guess
ROUNDS_BEFORE_THE_CAP = 4  # of those; then the time for ruling out bounds the search; a guess
SLOPE_SPAN, SLOPE_CONFIDENCE = 0.9, 0.95  # a miss only leaves the answer a range; guesses
STEADY_RUNS = 5  # failures in a row at both ends that need no ruling out; a guess
OTHER_FAILURE_TRIES = 3  # before an unrelated failure is taken to hide the culprit; a guess
MOST_COMPARED = 20_000  # steps; a longer range is cut at half its weight, without a look at each

# From night to night. "Its benchmark" is benchmarks/nights.py.
RUNS_A_NIGHT = 3  # their median survives an outlier
RUNS_FOR_A_BASELINE = 9  # also for a night that seems to differ, before a build is spent on it
NIGHTS_AVERAGED = 8  # more would gain little, beside the baseline's own error
SUSPECT_SHIFT = 3.5  # deviations; few quiet nights then take a second build in its benchmark
NIGHTLY_CONFIDENCE = 0.999  # at least, since many tests are looked at in many nights
NIGHTLY_FLAKE_RATE = 0.1  # to rule out before a culprit, where odd runs set the search off
