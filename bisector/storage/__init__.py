"""What outlives a process: journals, caches and locks, and the keys that they go by."""
