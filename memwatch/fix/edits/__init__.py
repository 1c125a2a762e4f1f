"""One kind of edit in each file."""
