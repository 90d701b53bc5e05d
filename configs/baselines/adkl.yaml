# ADKL (Tossou et al., 2019): the kernel's features depend on a summary of the support.
model:
  class_path: fsreg.DKT
  init_args:
    backbone:
      class_path: fsreg.nn.backbones.MLP
      init_args:
        activation: tanh
    kernel: fsreg.nn.kernels.Linear
    summary_features: 16
    objective: predictive
    lr: 0.01
trainer:
  max_steps: 8000
  gradient_clip_val: 1.0
