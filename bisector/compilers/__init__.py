"""What we know of compilers: one data file for each, and the wrapper that stands in for two."""
