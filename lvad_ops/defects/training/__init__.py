"""The steps of a retraining, from choosing its images to promoting its model."""
