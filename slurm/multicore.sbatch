#!/usr/bin/env bash
# Latency, message rate and fairness as 1 to all of a node's CPUs share one adapter.
# Further arguments go to railgauge.
#
#   sbatch slurm/multicore.sbatch --device mlx5_0
#
#SBATCH --job-name=railgauge-multicore
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=00:15:00
set -euo pipefail

RAILGAUGE_SECRET=$(head -c 16 /dev/urandom | base64)
export RAILGAUGE_SECRET
srun --cpu-bind=none --cpus-per-task="$SLURM_CPUS_ON_NODE" \
  railgauge run /dev/stdin --out "railgauge-$SLURM_JOB_ID.json" "$@" <<'SUITE'
[defaults]
threads = "1..max"
pin = ["cores", "siblings"]

[[benchmark]]
test = "lat"
sizes = 8

[[benchmark]]
test = "bw"
sizes = "8,64K"
SUITE
