"""What is assumed of the scene, one kind a file. None knows how it was chosen."""
