"""Generated pictures of pages of handwritten digits, for the demo. Needs the `models` extra."""
