"""Operators, one file per family. A file is imported when one of its operators is looked up."""
