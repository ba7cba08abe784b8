"""Provides the files of each point: git repositories, checkouts, overlays and patches."""
