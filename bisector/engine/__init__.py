"""Runs a search: asks what to probe next, has an executor probe it, and records the result."""
