"""Listing, decoding and embedding of images."""
