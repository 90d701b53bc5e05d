extends: data/gebco
model:
  class_path: fsreg.NonStationaryGP
trainer:
  max_steps: 1000
