extends: paper/qmul_dkt
data:
  init_args:
    narrow: true
