extends: data/mixed_sines
model:
  class_path: fsreg.DKT
  init_args:
    backbone: torch.nn.Identity
    kernel: fsreg.nn.kernels.SpectralMixture
    mean: kernel
    noise: learned
    objective: predictive
    lr: 0.01
    gp_lr: 0.05
data:
  init_args:
    tasks_per_step: 32
    query: 15
trainer:
  max_steps: 2000
  gradient_clip_val: 1.0
