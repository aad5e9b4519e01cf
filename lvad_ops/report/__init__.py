"""The parts of reports and galleries that audits and inspections share."""
