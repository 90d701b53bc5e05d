"""The limits that several layers share."""

MAX_POINTS = 10_000
"""The most points that one exact factorisation takes: about 0.8 GB a matrix."""

MAX_GRID_STEPS = 500
"""A target that spans more steps of its grid than this is as good as continuous."""
