"""The defect detectors. Every module here imports torch."""
