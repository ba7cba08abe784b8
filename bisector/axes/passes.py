"""A compiler's pipeline as a line: each point runs one more pass than the point before it."""

from collections.abc import Callable, Sequence

from bisector.axes.base import Axis
from bisector.axes.points import LazyPoints
from bisector.compilers import passes
from bisector.compilers.passes import Pass
from bisector.model import AxisKind, Point
from bisector.recipe.schema import Passes

WithOptions = Callable[[str, str], Point]  # from the compiler's options, and words for a label


class PassAxis(Axis):
    """The last point is `whole`, which has no option of ours."""

    noun = "step"
    has_a_past = False
    further_back = "It also fails with every pass off that can be, so none of those is to blame."

    def __init__(
        self,
        kind: AxisKind,
        compiler: Passes,
        pipeline: Sequence[Pass],
        with_options: WithOptions,
        whole: Point,
    ) -> None:
        self.kind, self.pipeline = kind, pipeline
        self.shares_one_build = kind == "passes" and not compiler.in_build

        def point_at(count: int) -> Point:
            if count == len(pipeline):
                return whole
            options = passes.limiting(compiler, count) or passes.disabling(
                compiler, pipeline[count:]
            )
            return with_options(options, f"with {count} of {len(pipeline)} passes")

        names = ["no pass", *(each.name for each in pipeline)]
        super().__init__(LazyPoints(len(names), point_at), names)

    def label(self, index: int) -> str:
        if index in (-1, len(self.pipeline)):
            return "the last pass"
        return f"pass {index} ({self.names[index]})" if index else "the start"

    def place(self, index: int) -> str:
        return f"after the pass {self.names[index]}"
