extends: [paper/uci_dkt, paper/parts/nggp]
