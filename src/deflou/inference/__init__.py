"""Fits models, chooses among them and builds posteriors. It knows no prior by name."""
