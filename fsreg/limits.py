MAX_GRID_STEPS = 500
"""A target that spans more steps of its grid than this is as good as continuous."""
