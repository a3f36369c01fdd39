"""The classes that end a pipeline, a family to a file. Importing a file registers them."""
