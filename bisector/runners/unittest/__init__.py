"""The runner for unittest, and so for absltest and the test files of PyTorch and TensorFlow."""

from bisector.runners.unittest.runner import Unittest

RUNNER = Unittest
