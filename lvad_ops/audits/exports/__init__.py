"""What an audit hands back: its tables, or the cleaned data set itself."""
