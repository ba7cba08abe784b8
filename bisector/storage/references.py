"""Where the outputs are kept that `--compare` takes as its reference."""

from pathlib import Path

from bisector.storage import home, keys

FOLDER = "reference"  # beside a journal, and at first among the logs of the probe that made it


def of_search(search_id: str) -> Path:
    return home.searches_dir() / search_id / FOLDER


def of_test(references: Path, test: str) -> Path:
    return references / keys.digest(test)[:12]
