model:
  init_args:
    kernel: fsreg.nn.kernels.NNLinear
