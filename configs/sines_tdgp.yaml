extends: data/sines
model:
  class_path: fsreg.TDGP
  init_args:
    inducing: 20
    hidden_inducing: 15
    drift: 12
    gp_lr: 0.03
data:
  init_args:
    query: 15
trainer:
  max_steps: 1000
