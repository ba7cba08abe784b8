"""unittest, and what is built on it: absltest, and the test files of PyTorch and TensorFlow."""

from bisector.runners.unittest.runner import Unittest

RUNNER = Unittest
