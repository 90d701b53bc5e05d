extends: data/gebco_tiles
model:
  class_path: fsreg.DKT
  init_args:
    backbone: torch.nn.Identity
    kernel:
      class_path: fsreg.nn.kernels.Matern
      init_args:
        nu: 1.5
        ard: true
    objective: predictive
    support_scaling: absolute
    gp_lr: 0.03
trainer:
  max_steps: 500
  gradient_clip_val: 1.0
