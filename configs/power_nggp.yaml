extends: power_dkt
model:
  class_path: fsreg.NGGP
  init_args:
    discrete: true
    warp:
      class_path: fsreg.nn.warps.SplineWarp
      init_args:
        bins: 16
        layers: 2
        bound: 3
