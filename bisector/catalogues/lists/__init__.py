"""Reads what `env` compares: package lists, lock files, variables, and any other list of lines.

A reader returns None for a list that is not of its kind, and raises ValueError for one that is of
its kind and cannot be read.
"""

from pathlib import Path

import yaml

from bisector import redaction
from bisector.catalogues.lists import (
    conda,
    locks,
    other,
    pasted,
    printed,
    requirements,
    saved,
    variables,
)
from bisector.catalogues.lists.lines import Listing, Reading, variable
from bisector.errors import UsageError


def read_list(path: Path, reading: Reading) -> Listing:
    try:
        listing = parse(pasted.read(path), reading)
    except (ValueError, OSError, yaml.YAMLError) as error:
        raise UsageError(redaction.redact(f"{path}: {error}")) from error
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(f"{path}: an entry is missing or of the wrong type: {error}") from error
    return listing._replace(notes=tuple(redaction.redact(f"{path}: {n}") for n in listing.notes))


def parse(content: str, reading: Reading) -> Listing:
    if "\0" in content:
        if not (assignments := variables.of_env_0(content)):
            raise ValueError("it is not text")
        return Listing([variable(*each.split("=", 1)) for each in assignments])
    rows = pasted.rows(content)
    for reader in (
        saved.read,
        locks.read,
        conda.read_export,
        printed.read_collect_env,
        conda.read_list,
        printed.read_pip_list,
        printed.read_tox,
        printed.read_installs,
        requirements.read,
    ):
        if listing := reader(rows, reading):
            return listing
    return other.read(content)
