"""The runner for pytest, with or without xdist."""

from bisector.runners.pytest.runner import Pytest

RUNNER = Pytest
