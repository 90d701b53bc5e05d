extends: gebco_dkt
model:
  class_path: fsreg.NGGP
  init_args:
    warp:
      class_path: fsreg.nn.warps.SplineWarp
      init_args:
        conditional: false
        bins: 16
        bound: 3.0
    warp_lr: 0.03
