"""Nearest-neighbour estimates of information, and what they say of images."""
