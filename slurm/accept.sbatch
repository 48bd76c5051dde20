#!/usr/bin/env bash
# The thorough suite between two nodes. Further arguments go to railgauge.
#
#   sbatch --nodelist=node01,node02 slurm/accept.sbatch
#
#SBATCH --job-name=railgauge-accept
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=00:30:00
set -euo pipefail

RAILGAUGE_SECRET=$(head -c 16 /dev/urandom | base64)
export RAILGAUGE_SECRET
# Slurm runs a copy of this script, so the suite is found from where the original lies.
script=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's/^ *Command=\(.*\.sbatch\).*/\1/p')
srun --cpu-bind=none --cpus-per-task="$SLURM_CPUS_ON_NODE" \
  railgauge run "${SUITE:-$(dirname "$script")/../configs/thorough.toml}" --out "railgauge-$SLURM_JOB_ID.json" "$@"
