"""Lists the images that a folder or a manifest holds, and fetches their bytes."""
