extends: [paper/pose_dkt, paper/parts/nggp]
