"""The defect detectors."""
