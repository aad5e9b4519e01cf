"""Decodes image files into the pictures that a viewer would show."""
