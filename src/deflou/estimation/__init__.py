"""PSFs found from the image itself: from its stars, from its edges, or from its spectrum."""
