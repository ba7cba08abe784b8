"""Ordered lists of points to search. A new kind is a subclass of `base.Axis`."""
