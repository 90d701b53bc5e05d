extends: data/table
model:
  class_path: fsreg.TDGP
trainer:
  max_steps: 1000
