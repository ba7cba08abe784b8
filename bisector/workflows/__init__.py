"""What each command does: ask the search, probe, record."""
