"""Removes the variables that Dask's nanny gives its worker, so that steps do not inherit them.

The nanny is the process that supervises a worker. It sets OMP_NUM_THREADS=1 and a fixed hash seed,
among others, and with those a race or an order-dependent failure would never show.
"""

import multiprocessing
import os

import dask.config
import psutil

_FIXED_IN_CODE = {"PYTHONHASHSEED": "6640"}  # Dask sets this one outside its configuration


def restore_environment() -> None:
    """Gives each of those variables the value that it had before the nanny started.

    A value other than Dask's default stays, since a launcher or the user's configuration chose it.
    """
    os.environ.pop("__DASK_PARENT_PID", None)
    if not (nanny := multiprocessing.parent_process()):
        return
    # The nanny has changed its own variables too, but the kernel keeps those that it started with.
    original = psutil.Process(nanny.pid).environ()
    defaults = dask.config.merge(*dask.config.defaults)["distributed"]["nanny"]
    for name, value in {**_FIXED_IN_CODE, **defaults["pre-spawn-environ"]}.items():
        if os.environ.get(name) != str(value):
            continue
        if name in original:
            os.environ[name] = original[name]
        else:
            del os.environ[name]
