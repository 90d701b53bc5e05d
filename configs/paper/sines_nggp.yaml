extends: [paper/sines_dkt, paper/parts/nggp]
