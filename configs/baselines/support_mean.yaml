model:
  class_path: fsreg.SupportMean
trainer:
  max_steps: 10
  gradient_clip_val: 1.0
