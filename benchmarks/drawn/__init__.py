"""Worlds that nobody has picked by hand: python -m benchmarks.drawn [WORLDS] [FIRST SEED]"""
