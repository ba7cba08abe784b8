"""Runs and costs in, next probes or a verdict out. The search knows indices, and does no I/O.

`policy.decide` is the way in. `posterior` has the model, and `constants` what was tuned.
"""
