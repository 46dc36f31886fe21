"""Arrays, grids, errors, threads and progress: what every other layer builds on."""
