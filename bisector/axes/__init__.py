"""Axes: the ordered lists of points that a search runs along, such as commits or driver versions.

Each kind of axis is a subclass of `base.Axis`.
"""
