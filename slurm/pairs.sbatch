#!/usr/bin/env bash
# The quick suite on many pairs at once: each rank of the first half of the nodes with one of the second.
# The ranks of a node take the devices in turn. Further arguments go to railgauge.
#
#   sbatch --nodes=16 --ntasks-per-node=4 slurm/pairs.sbatch --device mlx5_0,mlx5_1,mlx5_2,mlx5_3
#
#SBATCH --job-name=railgauge-pairs
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=00:10:00
set -euo pipefail

RAILGAUGE_SECRET=$(head -c 16 /dev/urandom | base64)
export RAILGAUGE_SECRET
srun --cpu-bind=none railgauge run --out "railgauge-$SLURM_JOB_ID.json" "$@"
