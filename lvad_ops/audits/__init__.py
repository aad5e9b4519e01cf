"""Audits of image data sets: their steps, checks, history and review."""
