# ALPaCA (Harrison et al., 2018): Bayesian linear regression on learned features, with a learned prior.
model:
  class_path: fsreg.DKT
  init_args:
    backbone:
      class_path: fsreg.nn.backbones.MLP
      init_args:
        features: 16
        activation: tanh
    kernel: fsreg.nn.kernels.Linear
    mean: linear
    objective: predictive
    lr: 0.01
trainer:
  max_steps: 8000
  gradient_clip_val: 1.0
