"""The command line: parse, call one command, print.

Each imports its module of `commands` when it runs, so that `--help` and completion stay quick.
"""

from bisector.cli.app import main

__all__ = ["main"]
