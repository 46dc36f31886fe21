"""The plug-in for napari, which finds it by ``napari.yaml``."""
