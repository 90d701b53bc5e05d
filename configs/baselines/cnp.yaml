model:
  class_path: fsreg.CNP
trainer:
  max_steps: 8000
  gradient_clip_val: 1.0
