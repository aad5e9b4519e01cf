"""What reviewers decide, and how that shapes results and exports."""
