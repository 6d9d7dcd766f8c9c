#!/bin/bash
# Goes back into the queue before its time is up:  sbatch requeue.sh train.py ARGUMENT...
#SBATCH --nodes=4 --ntasks-per-node=1 --time=4:00:00
#SBATCH --requeue --open-mode=append --signal=B:USR1@120

trap 'scontrol requeue "$SLURM_JOB_ID"' USR1

# The shell runs a trap only between commands, or during `wait`, which that cuts short.
srun muster run --nproc-per-node auto "$@" &
wait $! || wait $!
