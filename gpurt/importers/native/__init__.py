"""What the importers of XGBoost, LightGBM, CatBoost and scikit-learn share."""
