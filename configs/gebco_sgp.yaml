extends: data/gebco
model:
  class_path: fsreg.SparseGP
trainer:
  max_steps: 300
