"""The test runners that bisector can drive, such as pytest and CTest.

A runner turns test IDs into a command, and turns that command's output into observations. To add
one, write a module here whose `RUNNER` is a subclass of `base.Runner`, and add the module's name to
`model.RunnerName`.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import get_args

from bisector.model import RunnerName
from bisector.recipe.schema import Test
from bisector.runners.base import Runner

RUNNERS: dict[str, type[Runner]] = {
    name: import_module(f"{__name__}.{name}").RUNNER for name in get_args(RunnerName)
}

# The module and class that replace each of these runners under `--metric benchmark`.
_BENCHMARKS = {
    "pytest": ("pytest.benchmark", "PytestBenchmark"),
    "command": ("google_benchmark", "GoogleBenchmark"),
}
BENCHMARKING = tuple(_BENCHMARKS)


def runner_for(test: Test, selectors: Sequence[str] = ()) -> Runner:
    """Returns the runner that the recipe's `test` section asks for."""
    runner_class = RUNNERS[test.runner]
    if test.metric and test.metric.pattern == "benchmark":
        module, name = _BENCHMARKS[test.runner]
        runner_class = getattr(import_module(f"{__name__}.{module}"), name)
    return runner_class(test, selectors)
