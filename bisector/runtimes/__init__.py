"""Where steps run: as processes of the host, or in a container."""
