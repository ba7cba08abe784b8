"""Runs a search: asks `search` what to probe next, has an executor probe it, and records that.

Start reading at `trace.py`. It calls `proof.py`, which calls `descent.py`, which calls `loop.py`
for each axis. They all probe through a `Session`.
"""
