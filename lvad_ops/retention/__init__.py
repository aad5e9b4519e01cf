"""Keeps the size of a store bounded. The entry point is `prune.prune`."""
