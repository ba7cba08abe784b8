"""Where a point's files come from: git, overlays and patches."""
