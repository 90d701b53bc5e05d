extends: [paper/nasdaq_dkt, paper/parts/nggp]
