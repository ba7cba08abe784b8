"""Replaces paths of the user's Python or checkout, in commands and scripts, with a point's."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from bisector.recipe import scripts
from bisector.storage import home


class Relocation:
    """A set of path replacements. Call it with any text to apply them."""

    def __init__(self) -> None:
        self._places: dict[str, str] = {}  # the point's path for each spelling of the user's
        self._endings: dict[str, str] = {}  # what must not follow each spelling, as a pattern
        self._pattern = re.compile("(?!)")  # matches nothing

    def __call__(self, text: str) -> str:
        return self._pattern.sub(lambda found: self._places[found[0]], text)

    def add(self, places: Mapping[str, str], *, with_all_below: bool = False) -> None:
        """Adds replacements. With `with_all_below`, they also apply to the paths below each."""
        self._places |= places
        # The other environments lie below conda's base environment, and are no part of it.
        ending = r"[\w.-]|/(?:envs|pkgs)\b" if with_all_below else r"[\w./-]"
        self._endings |= dict.fromkeys(places, ending)
        longest_first = sorted(self._places, key=len, reverse=True)
        known = "|".join(f"{re.escape(s)}(?!{self._endings[s]})" for s in longest_first)
        if known:
            # A path starts a word, or follows -I, -L or the ":-" of ${NAME:-default}.
            self._pattern = re.compile(rf"(?:(?<![\w./~-])|(?<=-[IL]|:-))(?:{known})")

    def rewrite(self, script: Path) -> None:
        """Applies the replacements to a script of the point's own, in place."""
        content = os.fsdecode(script.read_bytes())
        if self(content) != content:
            script.write_bytes(os.fsencode(self(content)))

    def stand_in(self, script: Path, spelling: str, folder: Path) -> None:
        """Puts a relocated copy of the user's script in `folder`, and sends `spelling` there.

        The copy gets links to the script's neighbours, so that it still finds its helpers.
        """
        home.remove_tree(folder)
        folder.mkdir(parents=True)
        for neighbour in script.parent.iterdir():
            if neighbour.name != script.name:
                (folder / neighbour.name).symlink_to(neighbour)
        (folder / script.name).write_bytes(os.fsencode(self(os.fsdecode(script.read_bytes()))))
        (folder / script.name).chmod(script.stat().st_mode)
        self.add({spelling: str(folder / script.name)})


def is_script(file: Path, content: str) -> bool:
    return file.suffix in scripts.SCRIPT_SUFFIXES or content.startswith("#!")
