"""One function a step: read the store, compute, write the store."""
