"""What an audit learns from the ones before it: changes, drift and lost images."""
