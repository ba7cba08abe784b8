"""The runner for LLVM's lit, with its shell tests and its GoogleTest format."""

from bisector.runners.lit.runner import Lit

RUNNER = Lit
