"""Defect detection: training, versions and inspection."""
