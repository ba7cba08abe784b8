"""Runs the program in a fork of a process that has imported it.

Most tests would otherwise spend their time in Python's imports. Those that send signals, or are
about installing it, start it from nothing.
"""

import multiprocessing
import os
import sys
import tempfile
from functools import cache
from multiprocessing import forkserver
from unittest.mock import patch

from bisector.cli import main


@cache
def _context():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["preloaded", __name__])
    with patch.dict(os.environ, PYTHONPATH=os.path.dirname(__file__)):  # it ignores our sys.path
        forkserver.ensure_running()
    return context


def run(args, cwd, timeout):
    """Returns the exit status, the standard output and the standard error."""
    with tempfile.NamedTemporaryFile("w+") as out, tempfile.NamedTemporaryFile("w+") as err:
        process = _context().Process(
            target=_become_bisector, args=(args, cwd, dict(os.environ), out.name, err.name)
        )
        process.start()
        process.join(timeout)
        process.kill()
        return process.exitcode, out.read(), err.read()


def _become_bisector(args, cwd, env, out, err):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    for descriptor, path in enumerate((out, err), 1):
        os.dup2(os.open(path, os.O_WRONLY), descriptor)
    sys.argv = ["bisector", *args]
    main()
