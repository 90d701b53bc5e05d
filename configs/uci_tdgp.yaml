extends: data/uci_folds
model:
  class_path: fsreg.TDGP
  init_args:
    gp_lr: 0.03
trainer:
  max_steps: 1000
