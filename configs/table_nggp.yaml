extends: table_dkt
model:
  class_path: fsreg.NGGP
  init_args:
    warp_lr: 0.001
