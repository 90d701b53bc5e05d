extends: [gebco_dkl, paper/parts/three_phases]
