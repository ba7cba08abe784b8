"""What bisector knows of compilers: a data file for each, and the wrapper that mixes two."""
