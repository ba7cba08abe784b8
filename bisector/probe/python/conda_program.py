"""Makes a point's conda environment.

`pip_program.py` imports this, so it too must run under Python 3.8, and without bisector.
"""

from __future__ import annotations

import fcntl
import glob
import json
import os
import shutil
import subprocess
import sys
import tempfile

# What conda and mamba read in the home folder.
_SETTINGS = (".condarc", ".mambarc", ".netrc", ".config", ".continuum", ".mamba/auth")
_SETTINGS_IN_DOT_CONDA = (".condarc", "condarc", "condarc.d", "tos")
# Sources each activation script, and then has Python print the resulting variables.
_ACTIVATE = 'for script; do . "$script" >&2; done; exec "$0" -Ic "$SHOW"'
_SHOW = "import json, os; print(json.dumps(dict(os.environ)))"


def create(prefix: str, arguments: list[str]) -> None:
    """Creates an environment at `prefix` with conda, mamba or micromamba.

    They all register a new environment in the home folder. To keep the user's clean, they get a
    temporary one with links to the user's settings.
    """
    cache = os.path.join(os.environ["BISECTOR_CACHE"], "conda-packages")
    os.makedirs(cache, exist_ok=True)
    # Hard links would let a test write into the cache, and so into other points.
    command = [_find_conda(), "create", "--quiet", "--copy", "--prefix", prefix, *arguments]
    with tempfile.TemporaryDirectory() as home, open(f"{cache}.lock", "w") as lock:
        for name in (*_SETTINGS, *(f".conda/{each}" for each in _SETTINGS_IN_DOT_CONDA)):
            original = os.path.expanduser(f"~/{name}")
            if os.path.exists(original):
                os.makedirs(os.path.dirname(os.path.join(home, name)), exist_ok=True)
                os.symlink(original, os.path.join(home, name))
        fcntl.flock(lock, fcntl.LOCK_EX)
        if subprocess.call(command, env=dict(os.environ, HOME=home, CONDA_PKGS_DIRS=cache)):
            sys.exit(f"ERROR: {os.path.basename(command[0])} cannot install these packages")


def activate(prefix: str, record: str) -> None:
    """Runs the packages' activation scripts, which may set CC, for example.

    The variables that they change are set in this process, and written to the file `record`.
    """

    def variables(scripts: list[str]) -> dict[str, str]:
        shell = [shutil.which("bash") or "sh", "-c", _ACTIVATE, sys.executable, *scripts]
        env = dict(os.environ, CONDA_PREFIX=prefix, SHOW=_SHOW)
        return dict(json.loads(subprocess.check_output(shell, env=env)))

    scripts = sorted(glob.glob(os.path.join(glob.escape(prefix), "etc/conda/activate.d/*.sh")))
    before, after = variables([]), variables(scripts)
    changed = {name: value for name, value in after.items() if before.get(name) != value}
    with open(record, "w") as file:
        json.dump(changed, file)
    os.environ.update(changed)


def _find_conda() -> str:
    """Returns the path of micromamba, mamba or conda.

    A shell that was set up for one may have it only as a function. A variable then has its path.
    """
    names = ("micromamba", "mamba", "conda", os.getenv("MAMBA_EXE"), os.getenv("CONDA_EXE"))
    for name in filter(None, names):
        if found := shutil.which(name):
            return found
    sys.exit(
        "ERROR: the list has conda packages, and there is no conda, mamba or micromamba on the PATH"
    )
