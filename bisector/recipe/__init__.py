"""The recipe: how to build a commit with a driver, and how to run its tests."""

from bisector.recipe.schema import Recipe

__all__ = ["Recipe"]
