"""How far the outputs at each point lie from the reference of `--compare`."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil, floor, log10
from typing import NamedTuple

from bisector.conclusions import Finding
from bisector.model import Difference, Observation


class Compared(NamedTuple):
    """The largest difference at one point."""

    position: int
    label: str
    difference: Difference

    @property
    def words(self) -> str:
        first, error = self.difference.first, self.difference.largest_error
        if not first:
            return f"within the tolerance; {error}" if error else "the same"
        return f"{first}; {error}" if error else first


@dataclass(frozen=True)
class Drift:
    """The compared points of one test, oldest first, among `size` on their axis."""

    size: int
    points: Sequence[Compared]

    @property
    def decades(self) -> range:
        """The powers of ten that its errors lie between."""
        errors = [each.difference.absolute for each in self.points if each.difference.absolute]
        if not errors:
            return range(0)
        return range(
            floor(log10(min(errors))), min(ceil(log10(max(errors))), sys.float_info.max_10_exp) + 1
        )


def along_strip(finding: Finding) -> Drift:
    """Returns the drift over the points that a search has probed."""
    if not finding.strip:
        return Drift(0, [])
    probed = sorted(finding.strip.marks, key=lambda each: each.position)
    points = [Compared(p.position, p.label, p.difference) for p in probed if p.difference]
    return Drift(finding.strip.size, points)


def along_versions(runs: Mapping[str, Sequence[Observation]]) -> Drift:
    """Returns the drift over every version, for `drivers --all`."""
    points = []
    for position, (version, here) in enumerate(runs.items()):
        if differences := [seen.difference for seen in here if seen.difference]:
            points.append(Compared(position, version, max(differences, key=Difference.size)))
    return Drift(len(runs), points)
