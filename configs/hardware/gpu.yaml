trainer:
  accelerator: cuda
  devices: 1
  precision: bf16-mixed  # 16-mixed on GPUs older than Ampere
