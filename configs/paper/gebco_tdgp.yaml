extends: [data/gebco, paper/parts/tdgp, paper/parts/three_phases]
