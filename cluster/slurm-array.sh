#!/bin/bash
# Runs one shard of an experiment on each GPU. With `branchwise` on the PATH:
#
#   sbatch --array=0-7 cluster/slurm-array.sh compare.toml runs/compare [--set KEY=VALUE]...
#   branchwise merge runs/compare/shard-* --out runs/compare/merged
#
# To resume, submit the whole array again: its size decides which problems a shard has.
#
#SBATCH --job-name=branchwise
#SBATCH --array=0-7
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --requeue
set -euo pipefail

usage="usage: sbatch --array=0-N $0 EXPERIMENT FOLDER [--set KEY=VALUE]..."
experiment=${1:?$usage}
folder=${2:?$usage}

exec branchwise run "$experiment" --shard slurm --out "$folder/shard-${SLURM_ARRAY_TASK_ID:?$usage}" "${@:3}"
