"""The defects, the noise and the PSF, found from the data."""
