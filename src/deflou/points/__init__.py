"""Point sources at free positions: found, fitted to the data, and drawn into a scene."""
