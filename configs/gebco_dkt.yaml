extends: data/gebco
model:
  class_path: fsreg.DKT
  init_args:
    backbone: torch.nn.Identity
    kernel:
      class_path: fsreg.nn.kernels.Matern
      init_args:
        nu: 1.5
        ard: true
    noise: learned
    lr: 0.01
    gp_lr: 0.05
data:
  init_args:
    support: 300
trainer:
  max_steps: 300
