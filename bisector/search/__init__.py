"""Decides, from the runs of one test so far, what to probe next or what the verdict is.

The search knows points only by their index, from 0 for the older end up to the newer end. It does
no I/O and keeps no state, so the engine calls `policy.decide` again after every probe. Start
reading at `terms`, which defines the inputs and outputs, and go on with `decision`.

A call passes through these modules, from the outside in:

    policy, judged    apply a person's marks, and choose the kind of search
    stretch, spells   work out which failure to trace, if the test has broken more than once
    decision          runs one search; `metric_decision` and `trust_ends` are variants of it
    confirm, proof    list the runs that a likely answer still needs

They rely on these:

    evidence          counts passes and failures, with help from `failures` and `builds`
    comparisons       does the same job for a metric
    posterior, prior  give the probability that each point is the culprit
    build_or_repeat   chooses the next probe, with help from `untried` and `splits`
    no_change         says when a change has been ruled out
    constants         holds the tuned numbers

`baseline` stands apart: it tells `watch` when a metric is worth a search.
"""
