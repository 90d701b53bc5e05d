extends: data/uci_folds
model:
  class_path: fsreg.TDGP
  init_args:
    # A few inducing points cover three latent dimensions well, and a dozen badly.
    latent: 3
    inducing: 40
    hidden_inducing: 16
    start_scale: 0.25
    start_spread: 0.02
    warp:
      class_path: fsreg.nn.warps.SplineWarp
      init_args:
        conditional: false
        bins: 12
        bound: 3.0
    gp_lr: 0.06
    warp_lr: 0.01
trainer:
  max_steps: 2500
