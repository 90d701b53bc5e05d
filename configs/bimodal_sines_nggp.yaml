extends: bimodal_sines_dkt
model:
  class_path: fsreg.NGGP
  init_args:
    noise: constant
    warp:
      class_path: fsreg.nn.warps.SplineWarp
      init_args:
        bins: 12
        layers: 2
        bound: 3
