extends: data/qmul
model:
  class_path: fsreg.DKT
  init_args:
    backbone: fsreg.nn.backbones.ConvNet
    objective: predictive
    mean: linear
    lr: 0.003
    gp_lr: 0.01
    weight_decay: 0.05
data:
  init_args:
    size: 48
    query: 14
    tasks_per_step: 4
    augmentation:
      shift: 0.08
      zoom: 0.12
      rotation: 5
      contrast: 0.4
trainer:
  max_steps: 6000
  gradient_clip_val: 1.0
