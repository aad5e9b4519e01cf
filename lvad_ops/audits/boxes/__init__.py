"""The boxes of a detection data set, each of which is audited as an image of its class."""
