"""The steps of an audit. Each reads the store, computes, and commits one record."""
