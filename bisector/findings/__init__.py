"""Puts the answers of the search into words that a person can act on."""
