"""The tuned numbers of the search, each with its purpose.

A number is a guess unless its comment says otherwise. "Benchmarked" means that it was chosen with
benchmarks/flaky.py.
"""

# The model.

# How often a test fails on one side of the change.
NEVER, SOMETIMES, ALWAYS = range(3)

# The prior weights of each kind of change, as (before, after), and of no change. Together they sum
# to 1. Steady failures are the most common, but more weight on them blames wrong points.
# Benchmarked.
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

# While a change is less likely than this, runs go to the ends and not between them. Benchmarked.
MIN_CHANCE_TO_LOCATE = 0.8
# A failure that has shown is followed until it is surely rarer than this fraction of `min_rate`.
RAREST_FOLLOWED = 0.2
# A probe under way is cancelled if its gap has become less likely than this.
STILL_RELEVANT = 0.01
# A spare worker takes a repeat that has at least this fraction of the best repeat's gain.
SPARE_REPEAT = 0.25
# An end that must be rebuilt waits until the other end has this many times its runs, so that the
# search seldom changes over between them.
TURN_GROWTH = 3
# The worth of a probe that all others wait for. An ordinary probe is worth one bit at most.
URGENT = 100.0
# How many more builds than plain halving a wrong prior may cost. The manual promises this bound.
PRIOR_ALLOWANCE = 2
# The bonus, in bits, for a probe that would test one side of a candidate with all the weight.
SIDE_BONUS = 0.5
# After this many failures inside the range and no pass, "no change" is nearly as likely as a
# regression, so the older end is probed.
FAILS_BEFORE_OLDER_END = 2
# The most candidates that are scored one by one. A longer range is cut at half its weight.
MAX_CANDIDATES_SCORED = 20_000

# Avoiding untestable points. These values keep the bound on builds that the tests check.

# A range up to this long is tried point by point before all of it is called untestable.
SHORT_RANGE = 8
# How many of its neighbours a lone untestable point is expected to share its fault with.
UNTESTABLE_REACH = 4
# A point between two untestable ones is this many times less likely to work.
ENCLOSED_ODDS = 4
# How finely a gap is sampled for its best point. The score is smooth, so a few samples will do.
SAMPLES_PER_GAP = 16

# Which runs to believe.

# A build is useless if it has more than this many runs without a result for each run with one.
UNUSABLE_PER_USABLE = 4
# A point is untestable if it has more than this many useless builds for each useful one.
USELESS_PER_USEFUL = 2
# Doubtful runs are set aside if trusted runs disagree in a way that is less likely than this.
REFUTED = 0.01
# The same threshold for two builds of a point. It is lower, as counting per build is expensive.
BUILDS_DISAGREE = 0.001
# The same threshold for passes in a row between failures. It is lower, as many points are tried.
PASSES_BY_CHANCE = 0.001
# Two shifts of a metric agree if they differ by less than this fraction of the larger. Benchmarked.
MATERIAL_DIFFERENCE = 0.25
# If one build shows this many symptoms, and none in most runs, its messages count as random.
RANDOM_SYMPTOMS = 3

# What must be seen before a verdict.

# The fewest repeats in a whole search, as a flaky failure can look steady throughout. Benchmarked.
MIN_REPEATS = 6
# The fewest runs on each side of a culprit, so that neither side rests on a single run.
MIN_RUNS_A_SIDE = 2
# This many equal outcomes in a row count as steady, where no rate has to be ruled out.
STEADY_RUNS = 5
# Further repeats of a point with more runs than this count towards the time cap for ruling out.
MANY_REPEATS = 2 * STEADY_RUNS
# How often an unrelated failure must show at a point before it is taken to hide the culprit.
OTHER_FAILURE_TRIES = 3
# How many other failures are followed back in search of a pass. Each of them costs a search.
MOST_OTHER_FAILURES = 2
# The rate assumed for a failure that looks steady, when counting the runs that rule it out.
ASSUMED_STEADY_RATE = 0.99
# How many times better a new build's runs must fit one side's failure rate than the other's.
BUILD_ODDS = 10
# The same odds for the build with the culprit reverted. They make a steady test run twice.
CURE_ODDS = 100
# The most runs on one build of the proof. Only rates that are nearly equal would need more.
MAX_TRIAL_RUNS = 2000
# How many builds must pass after the second, to rule out luck. Chosen with benchmarks/worlds.py.
LUCKY_BUILDS = 2

# Metrics.

# How often each pair of builds is compared. The median of three survives an outlier.
COMPARISONS_A_BUILD = 3
# The comparisons before a gradual change is first suspected. A clear jump takes fewer.
COMPARISONS_BEFORE_A_SLOPE = 40
# After this many times that number, the time cap for ruling out applies to the search.
ROUNDS_BEFORE_THE_CAP = 4
# The test for a gradual change measures the range that holds this share of the posterior, at this
# confidence. Both can be low, since a mistake only leaves the answer a range.
SLOPE_SPAN = 0.9
SLOPE_CONFIDENCE = 0.95

# Nightly runs of `watch`.

# The measurements of an ordinary night. The median of three survives an outlier.
RUNS_A_NIGHT = 3
# The measurements for a new baseline, and for a suspect night before a build is spent on it.
RUNS_FOR_A_BASELINE = 9
# The most nights that are averaged. More would gain little, given the baseline's own error.
NIGHTS_AVERAGED = 8
# A shift of this many standard deviations is suspect. In benchmarks/nights.py, few quiet nights
# then cost a second build.
SUSPECT_SHIFT = 3.5
# The lowest confidence of a nightly search. It is high, as many tests are run on many nights.
NIGHTLY_CONFIDENCE = 0.999
# If a few odd runs started the search, this failure rate must be ruled out before the culprit.
NIGHTLY_FLAKE_RATE = 0.1
