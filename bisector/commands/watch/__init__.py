"""`bisector watch`: one scheduled run, which tests the tip and traces what has changed."""
