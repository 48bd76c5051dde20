#!/usr/bin/env bash
# Written by `railgauge place`. Runs a command with the GPU that the plan gives this rank.
gpus=(
  @GPUS@
)
rank=${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-${PMIX_RANK:-${SLURM_PROCID:-}}}}
if [[ ! $rank =~ ^[0-9]+$ || -z ${gpus[rank]:-} ]]; then
  echo "$0: the plan is for ranks 0 to $((${#gpus[@]} - 1)), and the launcher gave this process the rank '$rank'" >&2
  exit 2
fi
# The plan numbers the GPUs as nvidia-smi does.
export CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=${gpus[rank]}
exec "$@"
