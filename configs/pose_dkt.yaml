extends: data/pose
model:
  class_path: fsreg.DKT
  init_args:
    backbone: fsreg.nn.backbones.ConvNet
    objective: predictive
    noise: learned
    lr: 0.003
    gp_lr: 0.01
    weight_decay: 0.05
data:
  init_args:
    crop_to: 48
    tasks_per_step: 4
    augmentation:
      shift: 0.08
      zoom: 0.25
      per_image: 0
      contrast: 0.3
      mirror: true
trainer:
  max_steps: 4000
  gradient_clip_val: 1.0
