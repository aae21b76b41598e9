"""Removing a concept from states: streamed moments in, a projection out."""
