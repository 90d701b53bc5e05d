extends: [paper/eeg_dkt, paper/parts/nggp]
