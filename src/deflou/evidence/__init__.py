"""Estimators of the evidence. They know spectra as arrays, and no model."""
