extends: [gebco_sgp, paper/parts/three_phases]
