"""Score tables: in memory, in files and on a cluster. In between, everything is Arrow."""
