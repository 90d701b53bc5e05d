extends: data/gebco
model:
  class_path: fsreg.VariationalDKL
trainer:
  max_steps: 1000
