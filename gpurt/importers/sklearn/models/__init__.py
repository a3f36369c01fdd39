"""The classes that end a pipeline, a family to a file. Importing a file registers them."""

from gpurt.importers.sklearn.models import (  # noqa: F401
    boosting,
    forests,
    histogram_boosting,
    isolation,
    linear,
)
