"""What is kept between steps and between runs. `docs/storage.md` describes the format."""
