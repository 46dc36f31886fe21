"""`simulate` and `simulate_sky`: data whose truth is known."""
