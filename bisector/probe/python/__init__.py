"""Gives each point a Python environment of its own, with the user's packages.

The user's environment is copied into the cache once, and each point gets hard links to that copy.
Links to the user's own files would not do: `cp` writes through them, and uv uninstalls through
linked folders. Nor would a .pth file that names the user's packages, since uv does not see those.
"""
