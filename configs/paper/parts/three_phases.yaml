# The TDGP article's training: 500, 1,500 and 5,000 full-batch steps at 0.1, 0.01 and 0.001, the noise held at first.
model:
  init_args:
    three_phases: true
    lr: 0.1
    gp_lr: 0.1
    start_noise: 0.1
trainer:
  max_steps: 7000
