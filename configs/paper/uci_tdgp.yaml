extends: [data/uci_folds, paper/parts/tdgp, paper/parts/three_phases]
