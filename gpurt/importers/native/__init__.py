"""What the importers of XGBoost, LightGBM, CatBoost and scikit-learn share.

fitted object -> snapshot -+
                           +-> estimator -> lowering, for one form of data -> graph
the library's own file ----+
"""
