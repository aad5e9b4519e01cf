"""Views of a finished run, and the templates that show them."""
