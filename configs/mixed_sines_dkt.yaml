extends: data/mixed_sines
model:
  class_path: fsreg.DKT
  init_args:
    backbone: torch.nn.Identity
    # The kernel reads the raw input only, so it extrapolates. The summary of the support informs the noise.
    kernel: fsreg.nn.kernels.Constant
    input_kernel: fsreg.nn.kernels.SpectralMixture
    summary_features: 4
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
