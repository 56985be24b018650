#!/bin/bash
# Starts Ray on the job's nodes, and runs `branchwise ray` on all their GPUs. With `branchwise[ray]` on the PATH:
#
#   sbatch --nodes=4 --gres=gpu:8 cluster/slurm-ray.sh run compare.toml --out runs/compare
#   sbatch --nodes=4 --gres=gpu:8 cluster/slurm-ray.sh bench --model qwen3-8b --random-weights
#
# To resume a run, submit it again.
#
#SBATCH --job-name=branchwise-ray
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:1
#SBATCH --exclusive
set -euo pipefail

: "${1:?usage: sbatch $0 run|bench ARGUMENTS...}"
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
address=${nodes[0]}:$port

# Whoever can reach a Ray node can run code on it, unless it asks for a token. The steps inherit this one.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token

# Each step leaves a mark once its node has joined, and then stays to keep the node's processes alive.
marks=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null || true; rm -r "$marks"' EXIT
start() {
    srun --nodes=1 --ntasks=1 --nodelist="$1" bash -c 'branchwise ray start "$@" >&2 && echo up && exec sleep infinity' \
        ray "${@:2}" >"$marks/$1" &
    steps+=("$!:$1")
}
await() {
    for step in "${steps[@]}"; do
        until [[ -s $marks/${step#*:} ]]; do
            kill -0 "${step%%:*}" 2>/dev/null || { echo "Ray did not start on ${step#*:}" >&2; exit 2; }
            sleep 1
        done
    done
}

steps=()
start "${nodes[0]}" --head --port="$port"
await
for node in "${nodes[@]:1}"; do
    start "$node" --address="$address"
done
await

branchwise ray "$@" --address "$address"
