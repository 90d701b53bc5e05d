# One process a GPU, started by srun: see examples/train.sbatch.
extends: hardware/multi_gpu
trainer:
  devices: ${oc.decode:${oc.env:SLURM_NTASKS_PER_NODE,1}}
  num_nodes: ${oc.decode:${oc.env:SLURM_JOB_NUM_NODES,1}}
