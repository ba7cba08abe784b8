"""Reads the lists that `env` compares: packages, lock files, variables, or any other lines.

A list is recognised by its content, never by its name. `parse` offers it to one reader after
another, with the most distinctive formats first. A reader returns None for a list that is not of
its kind, and raises ValueError for a list that is of its kind but cannot be read.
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
from bisector.catalogues.lists.lines import ListContext, Listing, variable
from bisector.errors import UsageError


def read_list(path: Path, reading: ListContext) -> Listing:
    """Reads a list from a file or a pipe. Errors and notes name the path, and hide any secrets."""
    try:
        listing = parse(pasted.read(path), reading)
    except (ValueError, OSError, yaml.YAMLError) as error:
        raise UsageError(redaction.redact(f"{path}: {error}")) from error
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(f"{path}: an entry is missing or of the wrong type: {error}") from error
    notes = tuple(redaction.redact(f"{path}: {note}") for note in listing.notes)
    return listing._replace(notes=notes)


def parse(content: str, reading: ListContext) -> Listing:
    """Parses a list with the first reader that recognises it."""
    if "\0" in content:
        assignments = variables.parse_env_0(content)
        if not assignments:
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
