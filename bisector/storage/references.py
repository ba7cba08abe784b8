"""The paths of the reference outputs, which `--compare` compares all other outputs with."""

from pathlib import Path

from bisector.storage import home, keys

# This folder starts among the logs of the probe that made the outputs, and ends beside the journal.
FOLDER = "reference"


def of_search(search_id: str) -> Path:
    """Returns the folder that holds the reference outputs of a search."""
    return home.searches_dir() / search_id / FOLDER


def of_test(references: Path, test: str) -> Path:
    """Returns the folder below `references` that holds the outputs of one test."""
    return references / keys.digest(test)[:12]
