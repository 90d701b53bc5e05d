extends: [data/bimodal_sines, paper/parts/dkt]
data:
  init_args:
    support: 50
    query: 50
trainer:
  max_steps: 10000
