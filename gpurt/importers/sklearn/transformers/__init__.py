"""Pipelines and transformers, a family to a file. Importing this package registers them all."""

from gpurt.importers.sklearn.transformers import (  # noqa: F401
    compose,
    distributions,
    encoders,
    functions,
    imputers,
    products,
    scalers,
    selectors,
)
