"""Several exposures of one scene, brought into one."""
