"""The command line: parse, call one command, print.

Each imports its module of `commands` when it runs, so that `--help` and completion stay quick.
"""

import sys


def main() -> None:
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
