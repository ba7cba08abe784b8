"""`bisector shrink`: the smallest input that still tells the two sides of a culprit apart."""
