extends: data/gebco
model:
  class_path: fsreg.DeepGP
trainer:
  max_steps: 1000
