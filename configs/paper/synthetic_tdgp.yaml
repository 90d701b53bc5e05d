extends: [data/synthetic, paper/parts/tdgp, paper/parts/three_phases]
restarts: 6
