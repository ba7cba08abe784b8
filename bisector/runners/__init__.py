"""Test runners: IDs in, command out; output in, observations out.

To add one, write a module here whose `RUNNER` is a subclass of `base.Runner`, and add the module's
name to `model.RunnerName`.
"""

from importlib import import_module
from typing import get_args

from bisector.model import RunnerName
from bisector.runners.base import Runner

RUNNERS: dict[str, type[Runner]] = {
    name: import_module(f"{__name__}.{name}").RUNNER for name in get_args(RunnerName)
}
