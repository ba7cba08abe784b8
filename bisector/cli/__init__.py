"""The command line: parse, call one workflow, print.

Commands import their workflows when they run, so that `--help` and completion stay quick.
"""

from bisector.cli.app import main

__all__ = ["main"]
