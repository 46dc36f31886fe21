"""Priors, noise models and the default candidates. They know nothing of the search."""
