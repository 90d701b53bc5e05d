extends: data/qmul
data:
  init_args:
    size: 32
    query: 14
    tasks_per_step: 8
    augmentation:
      shift: 0.08
      zoom: 0.12
      rotation: 5
      contrast: 0.4
      erase: 0.4
      mirror: true
      per_image: 0.05
