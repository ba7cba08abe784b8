"""Everything that bisector keeps on disk: journals, caches, locks, and the keys that name them."""
