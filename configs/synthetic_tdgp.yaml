extends: data/synthetic
model:
  class_path: fsreg.TDGP
  init_args:
    bias: false
    inducing: 25
    hidden_inducing: 20
    # A small, uncertain W can still change sign, which it must to find the one latent dimension.
    start_scale: 0.2
    start_spread: 0.5
    gp_lr: 0.1
trainer:
  max_steps: 2000
restarts: 2
