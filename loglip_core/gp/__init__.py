"""Gaussian processes on the unit cube, in numpy. Nothing here knows of studies, trials or rewards.

Notation in this package: n training points, m query points, d axes. Arrays of points have shape (n, d) or (m, d).
"""
