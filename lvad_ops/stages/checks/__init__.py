"""One small unit for each kind of issue. Each `find` yields rows of the schema FOUND."""
