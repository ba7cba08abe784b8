"""Reports of a journal. `view` works out what they show, and a module for each format writes it.

To add a format, add it to `Format`, and write `as_<format>.py` with a `render(view)`.
"""

from enum import StrEnum


class Format(StrEnum):
    """A value of `--format`."""

    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"
    HTML = "html"
