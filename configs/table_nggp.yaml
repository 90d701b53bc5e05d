extends: table_dkt
model:
  class_path: fsreg.NGGP
  init_args:
    warp: fsreg.nn.warps.BoxCoxWarp
    warp_lr: 0.07
