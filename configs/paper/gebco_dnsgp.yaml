extends: [gebco_dnsgp, paper/parts/three_phases]
model:
  init_args:
    draws: 50
    start_spread: 1.0
