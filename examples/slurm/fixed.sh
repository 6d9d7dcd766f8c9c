#!/bin/bash
# One job on all the nodes:  sbatch --gpus-per-node=8 fixed.sh train.py ARGUMENT...
#SBATCH --nodes=4 --ntasks-per-node=1

srun muster run --nproc-per-node auto "$@"
