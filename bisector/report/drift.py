"""How far the outputs at each point lie from the reference of `--compare`."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil, floor, log10
from typing import NamedTuple

from bisector.model import Difference, Finding, Observation


class Compared(NamedTuple):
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
    marks = finding.strip.marks if finding.strip else ()
    points = [Compared(m.position, m.label, m.difference) for m in marks if m.difference]
    return Drift(finding.strip.size if finding.strip else 0, sorted(points, key=lambda p: p[0]))


def along_versions(runs: Mapping[str, Sequence[Observation]]) -> Drift:
    points = []
    for position, (version, here) in enumerate(runs.items()):
        if differences := [seen.difference for seen in here if seen.difference]:
            points.append(Compared(position, version, max(differences, key=Difference.size)))
    return Drift(len(runs), points)
