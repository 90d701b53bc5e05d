extends: qmul_nggp
data:
  init_args:
    narrow: true
