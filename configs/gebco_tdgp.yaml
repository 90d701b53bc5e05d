extends: data/gebco
model:
  class_path: fsreg.TDGP
  init_args:
    start_scale: 1.0
    # Plains and mountains differ a hundredfold in roughness, which a warp of the elevations evens out.
    warp:
      class_path: fsreg.nn.warps.SplineWarp
      init_args:
        conditional: false
        bins: 16
        bound: 3.0
    warp_lr: 0.03
trainer:
  max_steps: 1000
