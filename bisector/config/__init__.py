"""Combines the command line's options with the recipe into one frozen `Config`."""
