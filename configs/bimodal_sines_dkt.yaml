extends: data/bimodal_sines
model:
  class_path: fsreg.DKT
  init_args:
    backbone:
      class_path: fsreg.nn.backbones.MLP
      init_args:
        activation: tanh
    noise: learned
    objective: predictive
    lr: 0.01
data:
  init_args:
    query: 15
trainer:
  max_steps: 3000
  gradient_clip_val: 1.0
