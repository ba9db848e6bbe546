"""Reading a pandas, polars or Arrow frame: its names, and its columns as people store them."""
