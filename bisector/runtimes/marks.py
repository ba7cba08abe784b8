"""The former name of `process_tags`, which `probe/work_folder.py` still imports."""

from bisector.runtimes.process_tags import ProcessTag

__all__ = ["ProcessTag"]
