# Your own table with SMILES. Name their column with --data.smiles_column.
extends: table_nggp
data:
  init_args:
    smiles_column: smiles
    tasks_per_step: 8
    support: 32
    query: 16
model:
  init_args:
    lr: 0.005
