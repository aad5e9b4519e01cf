"""Defect detectors. Everything here imports torch."""
