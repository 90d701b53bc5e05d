extends: data/power
model:
  class_path: fsreg.DKT
  init_args:
    backbone: torch.nn.Identity
    kernel:
      class_path: fsreg.nn.kernels.Matern
      init_args:
        nu: 0.5
        lengthscale: 0.3
    neighbor_features: 8
    mean: linear
    noise: learned
    objective: predictive
    lr: 0.005
    gp_lr: 0.02
data:
  init_args:
    support: 100
    min_support: 3
    query: 40
    tasks_per_step: 8
    validation_support: 30
trainer:
  max_steps: 2000
  gradient_clip_val: 1.0
