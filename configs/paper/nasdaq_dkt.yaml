extends: [data/nasdaq, paper/parts/dkt]
trainer:
  max_steps: 1000
