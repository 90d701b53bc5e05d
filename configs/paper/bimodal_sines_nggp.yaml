extends: [paper/bimodal_sines_dkt, paper/parts/nggp]
