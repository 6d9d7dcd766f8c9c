#!/bin/bash
# Three nodes train, and a fourth stands by:  sbatch spares.sh train.py ARGUMENT...
#SBATCH --nodes=4 --ntasks-per-node=1 --no-kill

# The store runs beside this script, on the one node that Slurm cannot do without.
if [[ -z ${MUSTER_MASTER:-} ]]; then
  host=$(scontrol show node "$SLURMD_NODENAME" | grep -oP 'NodeAddr=\K\S+')
  port=$((61440 + SLURM_JOB_ID % 4096))
  export MUSTER_MASTER=http://$host:$port
  muster serve --listen "0.0.0.0:$port" &
  trap 'kill $!' EXIT
fi

srun --no-kill --kill-on-bad-exit=0 muster run --nnodes 3 --nproc-per-node auto "$@"

# srun fails if it has lost a node. The job's own result is in the store.
muster wait
