extends: [data/pose, paper/parts/dkt]
model:
  init_args:
    backbone: fsreg.nn.backbones.StridedConvNet
    lr: 0.01
data:
  init_args:
    tasks_per_step: 10
trainer:
  max_steps: 1000
