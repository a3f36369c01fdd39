"""The classes that prepare columns, a family to a file. Importing a file registers them."""
