extends: [data/eeg, paper/parts/dkt]
trainer:
  max_steps: 1000
