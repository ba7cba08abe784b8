"""Where files and versions come from: git, overlays, patches and registries."""
