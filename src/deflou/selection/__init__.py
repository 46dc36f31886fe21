"""`select_model` and `select_psf`: rank models by their evidence, and PSFs."""
