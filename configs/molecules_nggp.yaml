# Your own table with SMILES. Name their column with --data.smiles_column.
extends: table_nggp
data:
  init_args:
    smiles_column: smiles
model:
  init_args:
    lr: 0.005
