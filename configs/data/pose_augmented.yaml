# With few objects a model memorises them. Each task gets its own stretch, mirror and zero angle, so it cannot.
extends: data/pose
data:
  init_args:
    crop_to: 32
    tasks_per_step: 4
    augmentation:
      shift: 0.08
      zoom: 0.25
      contrast: 0.3
      mirror: true
      turn: 1.0
      per_image: 0  # small shifts between views are what tells an object's front from its back
