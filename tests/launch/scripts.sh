#!/usr/bin/env bash
# slimwire-run and the Slurm template.
# shellcheck disable=SC2016
# shellcheck source=tests/support/script.sh
source "$(dirname "$0")/../support/script.sh"
cd "$checkout"
unset CUDA_VISIBLE_DEVICES "${!SLW_@}" "${!NCCL_@}" "${!SLURM_@}"

# Writes a program that stands in for a launcher.
stand_in() {
    printf '#!/bin/sh\n%s\n' "$2" >"$scratch/$1"
    chmod +x "$scratch/$1"
}
run=(env "PATH=$scratch:$PATH" launch/slimwire-run)
node=(--dry-run --topology tests/link/data/eight-gpus.xml)

stand_in mpirun 'echo "mpirun (Open MPI) 4.1.4"'
expect 0 'SLW_PROFILE=/*/wan-100mbit.json mpirun -n 16 --bind-to none --map-by slot --hostfile launch/hostfile.example -x SLW_PROFILE /*/slimwire bind -- train a\\ b
local rank 0: CPUs 8-9,24-25 *local rank 7: CPUs 6-7,22-23 *=mlx5_7:1' \
    "${run[@]}" -n 16 --hostfile launch/hostfile.example --profile=profiles/wan-100mbit.json "${node[@]}" train 'a b'
expect 0 'mpirun -n 8 --bind-to none --map-by ppr:2:node --tag-output /*/slimwire bind --nics none -- train
local rank 0: CPUs 8-11,24-27 *local rank 1: CPUs 12-15,28-31 *DEVICES=1' \
    "${run[@]}" -n 8 -p 2 --nics none --mpirun-arg --tag-output "${node[@]}" -- train
stand_in mpirun 'echo "HYDRA build details:"'
expect 0 'mpirun -n 4 -bind-to none -ppn 2 /*' "${run[@]}" -n 4 -p 2 "${node[@]}" train

expect 2 '*-n takes the number of ranks*' "${run[@]}" train
expect 2 '*no command to run*' "${run[@]}" -n 2
expect 2 '*--hostfile needs a value' "${run[@]}" -n 2 --hostfile
expect 0 'SLW_PROFILE=pcie-25gbe mpirun *' "${run[@]}" -n 2 --profile pcie-25gbe "${node[@]}" train
expect 2 '*cannot read absent.json' "${run[@]}" -n 2 --profile absent.json train
expect 2 '*start of another program' "${run[@]}" -n 2 train a : b

# The template measures only while there is no profile.
stand_in srun 'while [ "$1" != -- ]; do shift; done; shift
[ "$2" != probe ] || touch "$4"
echo "$* [${SLW_PROFILE-}]"'
job=(env -C "$scratch" "PATH=$scratch:$PATH" bash "$PWD/launch/job.sbatch")
expect 0 $'slimwire probe -o /*/cluster.json \\[]\ntrain 1 \\[/*/cluster.json]' "${job[@]}" train 1
expect 0 'train 2 \[/*/cluster.json]' "${job[@]}" train 2

command -v mpirun >/dev/null || skip "slimwire-run needs mpirun"
shown=$(slimwire bind --dry-run --per-node 2 | cut -d ' ' -f 5 | sed 's/$/ a b int8/' | sort)
report='echo "$(sed -n "s/^Cpus_allowed_list:\t//p" /proc/self/status) $1 $SLW_CODEC"'
expect 0 "$shown" sort <(SLW_CODEC=int8 launch/slimwire-run -n 2 sh -c "$report" sh 'a b')
expect 9 '*' launch/slimwire-run -n 1 sh -c 'exit 9'
