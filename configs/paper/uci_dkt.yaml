extends: [data/uci, paper/parts/dkt]
trainer:
  max_steps: 10000
