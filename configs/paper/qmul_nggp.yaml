extends: [paper/qmul_dkt, paper/parts/nggp]
