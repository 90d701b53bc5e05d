# Trains a network on the pixels of your own images. For pretrained weights, add --model.backbone.weights DEFAULT.
extends: data/images
model:
  class_path: fsreg.DKT
  init_args:
    backbone:
      class_path: fsreg.nn.backbones.Torchvision
      init_args:
        name: resnet18
        features: 16
    objective: predictive
    mean: linear
    lr: 0.0003
    gp_lr: 0.01
    weight_decay: 0.05
trainer:
  max_steps: 2000
  gradient_clip_val: 1.0
patience: 3
