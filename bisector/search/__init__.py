"""Runs and costs in, next probes or a verdict out. The search knows indices, and does no I/O.

`policy.decide` is the way in. It works from the outside in:

    policy, judged    which runs and points count, given a window and a person's verdicts
    spells            if the test passes between two spells of failures, the spell to search
    stretch           if it fails in several ways, the searches for each place
    decision          one search: the next probe, or the likely answer
    proof             the experiments that the likely answer still needs

`evidence` turns runs into tallies, `posterior` has the model, and `constants` what was tuned.
"""
