"""How sure a benchmark's figure is."""

from math import sqrt
from statistics import mean


def share(hits: list[bool]) -> str:
    """With Wilson's 95% interval."""
    n, p, z = len(hits), mean(hits), 1.96
    centre, margin = p + z * z / (2 * n), z * sqrt(p * (1 - p) / n + z * z / (4 * n * n))
    low, high = ((centre + sign * margin) / (1 + z * z / n) for sign in (-1, 1))
    return f"{p:.1%} ({abs(low) * 100:.1f}-{high * 100:.1f})"
