"""The first step of audits and inspections: which files there are, and what each holds."""
