extends: [data/sines, paper/parts/dkt]
trainer:
  max_steps: 50000
