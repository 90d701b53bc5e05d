extends: table_dkt
for_angles: table_circular
model:
  class_path: fsreg.NGGP
  init_args:
    warp: fsreg.nn.warps.BoxCoxWarp
    warp_lr: 0.085
