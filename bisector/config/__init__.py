"""The options and the recipe, resolved into one frozen value."""
