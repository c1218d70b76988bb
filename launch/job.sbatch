#!/usr/bin/env bash
# A Slurm job with one rank for each GPU. Fit the sizes to your nodes, then:
#
#     sbatch job.sbatch PROGRAM [ARGUMENT]...
#
#SBATCH --job-name=slimwire
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --time=01:00:00
set -euo pipefail

(($#)) || { echo "usage: sbatch job.sbatch PROGRAM [ARGUMENT]..." >&2; exit 2; }

# Ranks fill one node after another. Slurm leaves them unbound, so that `slimwire bind` can deal out the node.
# `srun --mpi=list` shows what your site has in place of pmix.
launch=(srun --mpi="${SLURM_MPI_TYPE:-pmix}" --distribution=block --cpu-bind=none --kill-on-bad-exit slimwire bind --)

# Measure once and keep the file, so that a restarted job makes the same choices and gets the same bits.
profile=${SLW_PROFILE:-$PWD/cluster.json}
[[ -e $profile ]] || env -u SLW_PROFILE "${launch[@]}" slimwire probe -o "$profile"

SLW_PROFILE=$profile "${launch[@]}" "$@"
