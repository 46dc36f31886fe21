"""The residual check and `compare`, both by wavelet neighbourhoods."""
