"""`bisector watch`: one tick of scheduled CI."""
