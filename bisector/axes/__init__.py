"""Where points come from: git histories and lists of driver versions."""
