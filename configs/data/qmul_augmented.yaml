extends: data/qmul
data:
  init_args:
    size: 48
    support: 9
    min_support: 3
    query: 10
    tasks_per_step: 4
    augmentation:
      shift: 0.08
      zoom: 0.12
      rotation: 5
      contrast: 0.4
      mirror: true
      per_image: 0.1
