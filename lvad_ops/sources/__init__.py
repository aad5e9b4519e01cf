"""Finds the images, labels and boxes that a source holds, and fetches the images' bytes."""
