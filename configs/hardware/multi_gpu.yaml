# Every GPU of one machine. --data.tasks_per_step must be a multiple of their number.
extends: hardware/gpu
trainer:
  devices: -1
  strategy: ddp
