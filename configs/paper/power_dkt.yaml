extends: [data/power, paper/parts/dkt]
model:
  init_args:
    backbone:
      class_path: fsreg.nn.backbones.MLP
      init_args:
        features: 1
trainer:
  max_steps: 50000
