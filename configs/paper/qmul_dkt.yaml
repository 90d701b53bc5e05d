extends: [data/qmul, paper/parts/dkt]
model:
  init_args:
    backbone: fsreg.nn.backbones.DilatedConvNet
trainer:
  max_steps: 2400
