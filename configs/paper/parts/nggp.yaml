model:
  class_path: fsreg.NGGP
  init_args:
    warp: fsreg.nn.warps.ODEWarp
    warp_lr: 0.001
