"""What was measured and how: checked input, observations, operators and likelihoods."""
