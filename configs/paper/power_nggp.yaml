extends: [paper/power_dkt, paper/parts/nggp]
