"""File systems, runs, records, caches and tables. `docs/storage.md` describes the format."""
