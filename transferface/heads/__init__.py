"""Small classifiers on frozen features, as scikit-learn estimators."""
