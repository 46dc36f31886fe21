"""`restore`: choose a model for each band, then apply it tile by tile."""
