"""The recipe: how to build a commit with a driver, and how to run its tests."""
