"""What obscures the expected reward: noise, outliers, drift and the effects of seeds."""
