extends: [data/mixed_sines, paper/parts/dkt]
trainer:
  max_steps: 50000
