"""What can be installed: registry tags, index releases, package lists and artifacts."""
