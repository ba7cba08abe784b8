"""Test runners: IDs in, command out; output in, observations out.

To add one, write a module here whose `RUNNER` is a subclass of `base.Runner`, and add the module's
name to `model.RunnerName`.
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

# Under `--metric benchmark`, these take the place of the runner that they are listed by.
_BENCHMARKS = {
    "pytest": ("pytest.benchmark", "PytestBenchmark"),
    "command": ("google_benchmark", "GoogleBenchmark"),
}
BENCHMARKING = tuple(_BENCHMARKS)


def runner_for(test: Test, selectors: Sequence[str] = ()) -> Runner:
    kind = RUNNERS[test.runner]
    if test.metric and test.metric.pattern == "benchmark":
        module, name = _BENCHMARKS[test.runner]
        kind = getattr(import_module(f"{__name__}.{module}"), name)
    return kind(test, selectors)
