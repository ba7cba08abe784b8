"""Finds out what can be installed: versions, image tags, package lists and prebuilt commits."""
