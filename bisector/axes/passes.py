"""Lays a compiler's passes out as an axis: each point runs one more than the point before it."""

from collections.abc import Callable, Sequence

from bisector.axes.base import Axis
from bisector.axes.points import LazyPoints
from bisector.compilers import passes
from bisector.compilers.passes import Pass
from bisector.model import AxisKind, Point
from bisector.recipe.schema import Passes

# Makes a point from options for the compiler, and from the words for its label.
WithOptions = Callable[[str, str], Point]


class PassAxis(Axis):
    """Point n runs the first n passes. The last point is `whole`, the user's own compilation."""

    noun = "step"
    is_chronological = False
    advice_if_ends_fail = (
        "The test also fails with all optional passes off, so none of them is to blame."
    )

    def __init__(
        self,
        kind: AxisKind,
        compiler: Passes,
        pipeline: Sequence[Pass],
        with_options: WithOptions,
        whole: Point,
    ) -> None:
        self.kind = kind
        self.pipeline = pipeline
        self.shares_one_build = kind == "passes" and not compiler.in_build

        def point_at(count: int) -> Point:
            if count == len(pipeline):
                return whole
            options = passes.limiting(compiler, count)
            if not options:
                options = passes.disabling(compiler, pipeline[count:])
            return with_options(options, f"with {count} of {len(pipeline)} passes")

        names = ["no pass", *(each.name for each in pipeline)]
        super().__init__(LazyPoints(len(names), point_at), names)

    def label(self, index: int) -> str:
        if index in (-1, len(self.pipeline)):
            return "with every pass"
        return f"after pass {index} ({self.names[index]})" if index else "with no optional pass"

    def span(self, before: int, after: int) -> str:
        if after == before + 1:
            return self.place(after)
        first, last = self.names[before + 1], self.names[after]
        return f"between pass {before + 1} ({first}) and pass {after} ({last})"

    def place(self, index: int) -> str:
        return f"after the pass {self.names[index]}"
