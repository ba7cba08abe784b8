"""Checks one point out, builds it in isolation and runs its tests. Start with `prober.py`."""
