"""The command line: parse, call one command, print.

A command imports its module of `commands` only when it runs, to keep `--help` and completion quick.
"""

import sys


def main() -> None:
    """Runs the program. It is the entry point of `bisector` and `python -m bisector`."""
    # Ctrl-C may come during the imports, so they are in here.
    try:
        from bisector.cli import signals, streams

        streams.reopen()
        with signals.stopping():
            from bisector.cli.app import run

            run()
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes.", file=sys.stderr)
        sys.exit(130)
