#!/bin/bash
#SBATCH --job-name=fsreg
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=TERM@120

# Submit it from the checkout. `./run` installs the project here, once, so that the ranks do not all try.
./run true || exit

# Two minutes before the time limit every rank gets SIGTERM, saves, and exits with 143.
# A requeued job keeps its id, so it finds the same folder and resumes.
srun ./run python train.py fit --config configs/pose_nggp.yaml --config configs/hardware/slurm.yaml \
    --data.tasks_per_step 32 --run_dir "runs/slurm/$SLURM_JOB_ID" "$@"
status=$?

if [ "$status" -eq 143 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
