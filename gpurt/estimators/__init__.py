"""What is behind a `Predictor`: a native model's graphs, and the ways of data into them."""
