"""All that the program does alike at every start, for `forked` to do once."""

import gc
import importlib

from bisector.recipe.schema import Recipe
from bisector.storage import entries

for module in (
    "cli.app",
    "cli.output",
    "probe.build_cache",
    "recipe.loader",
    "commands.watch.tick",
):
    importlib.import_module(f"bisector.{module}")
for kind in entries._KINDS:
    entries._adapter(kind)
Recipe.model_rebuild()
gc.freeze()  # a collection would make each fork copy all of it
