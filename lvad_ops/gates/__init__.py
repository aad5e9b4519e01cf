"""The limits that audits and inspections share, and the verdict on a run."""
