model:
  class_path: fsreg.MAML
  init_args:
    head:
      class_path: fsreg.nn.backbones.MLP
      init_args:
        widths: [64, 64, 64]
    inner_lr: 0.05
    lr: 0.005
trainer:
  max_steps: 8000
  gradient_clip_val: 1.0
