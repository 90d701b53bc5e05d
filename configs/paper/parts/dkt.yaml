# What all of the NGGP paper's runs share: an RBF kernel, the marginal likelihood, and Adam at a constant 0.001.
model:
  class_path: fsreg.DKT
  init_args:
    backbone: fsreg.nn.backbones.MLP
    kernel: fsreg.nn.kernels.RBF
    lr: 0.001
    schedule: constant
data:
  init_args:
    tasks_per_step: 1
