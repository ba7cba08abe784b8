"""The command line: parse, call one command, print.

Each imports its module of `commands` when it runs, so that `--help` and completion stay quick.
"""

import sys

from bisector.cli import signals, streams


def main() -> None:
    streams.reopen()
    try:
        with signals.stopping():
            from bisector.cli.app import run  # only now, since Ctrl-C may come during the imports

            run()
    except signals.Stopped:
        print("Interrupted. The same command resumes.", file=sys.stderr)
        sys.exit(130)
