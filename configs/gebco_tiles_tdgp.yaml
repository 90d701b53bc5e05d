extends: [gebco_tdgp, data/gebco_tiles]
model:
  init_args:
    latent: 2
    inducing: 25
    hidden_inducing: 10
    start_scale: 0.3
trainer:
  max_steps: 500
