"""The checks that find issues. Each is one file, and `registry.BUILT_IN` lists them."""
