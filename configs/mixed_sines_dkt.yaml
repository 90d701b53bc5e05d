extends: data/mixed_sines
model:
  class_path: fsreg.DKT
  init_args:
    backbone: torch.nn.Identity
    # The kernel reads the raw input only, so it extrapolates. The summary of the support informs the noise.
    kernel: fsreg.nn.kernels.Constant
    input_kernel: fsreg.nn.kernels.SpectralMixture
    summary_features: 16
    summary_layers: 3
    mean: kernel
    noise: learned
    objective: predictive
    optimizer: muon
    schedule: linear
    lr: 0.01
    gp_lr: 0.03
data:
  init_args:
    tasks_per_step: 64
    query: 24
trainer:
  max_steps: 7000
  gradient_clip_val: 1.0
