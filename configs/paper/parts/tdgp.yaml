model:
  class_path: fsreg.TDGP
  init_args:
    bias: false
    whiten: false
    start_scale: 1.0
    start_spread: 0.5005
