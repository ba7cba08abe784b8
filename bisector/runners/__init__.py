"""Test runners: IDs in, command out; output in, observations out."""

from bisector.recipe.schema import Test
from bisector.runners.base import Runner
from bisector.runners.command import CommandRunner
from bisector.runners.ctest import CTest
from bisector.runners.gtest import GoogleTest
from bisector.runners.junit import JUnit
from bisector.runners.pytest import Pytest

_RUNNERS: dict[str, type[Runner]] = {
    "pytest": Pytest,
    "gtest": GoogleTest,
    "ctest": CTest,
    "junit": JUnit,
    "command": CommandRunner,
}


def runner_for(test: Test) -> Runner:
    return _RUNNERS[test.runner](test)
