extends: images_backbone_dkt
model:
  class_path: fsreg.NGGP
  init_args:
    warp:
      class_path: fsreg.nn.warps.SplineWarp
      init_args:
        conditional: false
