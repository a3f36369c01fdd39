"""The classes that end a pipeline, a family to a file. Importing a file registers them."""

from gpurt.importers.sklearn.models import (  # noqa: F401
    adaboost,
    bagging,
    boosting,
    calibration,
    committees,
    dummies,
    forests,
    histogram_boosting,
    isolation,
    linear,
    multi,
    networks,
    wrappers,
)
