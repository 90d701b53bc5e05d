# After a baseline, for images: the backbone of our own image recipes.
model:
  init_args:
    backbone: fsreg.nn.backbones.ConvNet
    lr: 0.002
    weight_decay: 0.05
trainer:
  max_steps: 2000
