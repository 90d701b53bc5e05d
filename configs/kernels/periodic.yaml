# Any of GPyTorch's kernels works this way, with its own constraints.
model:
  init_args:
    kernel: gpytorch.kernels.PeriodicKernel
