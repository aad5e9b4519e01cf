"""Keeps a store bounded. `prune` is the way in."""
