"""The `lvad-ops` command. It parses options, calls the Python API, and prints."""
