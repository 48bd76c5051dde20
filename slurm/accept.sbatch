#!/usr/bin/env bash
# Checks every node, scans every pair, and holds the acceptance suite against the nodes. It fails if any of them does.
#
#   sbatch --nodes=64 slurm/accept.sbatch
#
#SBATCH --job-name=railgauge-accept
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=00:30:00
set -uo pipefail

RAILGAUGE_SECRET=$(head -c 16 /dev/urandom | base64)
export RAILGAUGE_SECRET
# Slurm runs a copy of this script, so the suite is found from where the original lies.
script=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's/^ *Command=\(.*\.sbatch\).*/\1/p')
name=railgauge-$SLURM_JOB_ID
status=0
step() {
  srun --cpu-bind=none --cpus-per-task="$SLURM_CPUS_ON_NODE" --kill-on-bad-exit=0 railgauge "$@" --out "$name-$1.json" || status=$?
}

step doctor
step scan --matrix "$name-pairs.csv"
# The suite runs on every rail, unless the caller has named some.
if [[ " $*" != *" --device"* ]] && compgen -G '/sys/class/infiniband/*' >/dev/null; then
  set -- --device all "$@"
fi
step run "${SUITE:-$(dirname "$script")/../configs/acceptance.toml}" "$@"
railgauge report "$name"-*.json --out "$name.html" >/dev/null 2>&1
exit "$status"
