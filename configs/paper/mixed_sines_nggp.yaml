extends: [paper/mixed_sines_dkt, paper/parts/nggp]
trainer:
  max_steps: 10000
