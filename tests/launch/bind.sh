#!/usr/bin/env bash
# slimwire bind, on the node that tests/link/topology.c describes, and on this one.
# shellcheck source=tests/support/script.sh
source "$(dirname "$0")/../support/script.sh"
cd "$checkout/tests/launch"

bare=(env -i "PATH=$PATH" "ASAN_OPTIONS=${ASAN_OPTIONS-}")
dry=(slimwire bind --dry-run --topology ../link/data/eight-gpus.xml)
ordered=CUDA_DEVICE_ORDER=PCI_BUS_ID
sixth="local rank 6: CPUs 4-5,20-21 $ordered CUDA_VISIBLE_DEVICES=6 UCX_NET_DEVICES=mlx5_6:1"

expect 0 "local rank 0:*$sixth"$'\nlocal rank 7:*' "${bare[@]}" "${dry[@]}" --per-node 8
expect 0 "$sixth" "${bare[@]}" OMPI_COMM_WORLD_LOCAL_RANK=6 OMPI_COMM_WORLD_LOCAL_SIZE=8 "${dry[@]}"
expect 0 "$sixth" "${bare[@]}" MPI_LOCALRANKID=6 MPI_LOCALNRANKS=8 "${dry[@]}"
slurm=(SLURM_LOCALID=6 'SLURM_STEP_TASKS_PER_NODE=16(x2),4,8(x3)')
expect 0 "$sixth" "${bare[@]}" "${slurm[@]}" SLURM_NODEID=5 "${dry[@]}"
expect 0 "$sixth" "${bare[@]}" "${slurm[@]}" SLURM_NODEID=0 LOCAL_RANK=6 LOCAL_WORLD_SIZE=8 "${dry[@]}"
expect 2 '*SLURM_LOCALID is "6"*from 0 to 3' "${bare[@]}" "${slurm[@]}" SLURM_NODEID=2 "${dry[@]}"
expect 2 '*no count for node 6' "${bare[@]}" "${slurm[@]}" SLURM_NODEID=6 "${dry[@]}"
expect 2 '*no launcher has set a local rank*' "${bare[@]}" slimwire bind true

second=("${bare[@]}" LOCAL_RANK=1 LOCAL_WORLD_SIZE=2)
expect 0 'local rank 1: CPUs 0-7,16-23 CUDA_VISIBLE_DEVICES=7 UCX_NET_DEVICES=mlx5_6:1' \
    "${second[@]}" CUDA_VISIBLE_DEVICES=2,7 "${dry[@]}"
expect 0 'local rank 1: CPUs 8-15,24-31 CUDA_VISIBLE_DEVICES=GPU-b' \
    "${second[@]}" CUDA_VISIBLE_DEVICES=GPU-a,GPU-b "${dry[@]}" --nics none
expect 0 'local rank 1: CPUs 8-15,24-31' "${second[@]}" CUDA_VISIBLE_DEVICES= "${dry[@]}" --nics none
expect 0 "local rank 1: CPUs 12-15,28-31 $ordered UCX_NET_DEVICES=mlx5_1:1" \
    "${second[@]}" NCCL_IB_HCA=mine "${dry[@]}" --all-gpus --nics mlx5_0,mlx5_1
# NCCL needs the same list on all of a node's ranks.
both='NCCL_IB_HCA==mlx5_0:1,mlx5_1:1'
expect 0 "* $both UCX_NET_DEVICES=mlx5_0:1"$'\n'"* $both UCX_NET_DEVICES=mlx5_1:1" \
    "${bare[@]}" "${dry[@]}" --per-node 2 --nics ib0,eth0,mlx5_1
expect 0 '* NCCL_SOCKET_IFNAME==eth0,eth1 GLOO_SOCKET_IFNAME=eth1 OMPI_MCA_btl_tcp_if_include=eth1 UCX_NET_DEVICES=eth1' \
    "${second[@]}" "${dry[@]}" --nics eth0,eth1
expect 2 '*names "eth9"*' "${second[@]}" "${dry[@]}" --nics eth9
expect 2 '*need --dry-run' "${second[@]}" slimwire bind --topology ../link/data/eight-gpus.xml true

# A real run gets what the dry run shows.
shown=$("${second[@]}" slimwire bind --dry-run | cut -d ' ' -f 5)
expect 0 $'Cpus_allowed_list:\t'"$shown" "${second[@]}" slimwire bind grep Cpus_allowed_list /proc/self/status
expect 0 GPU-b "${second[@]}" CUDA_VISIBLE_DEVICES=GPU-a,GPU-b slimwire bind printenv CUDA_VISIBLE_DEVICES
expect 9 '' "${second[@]}" slimwire bind -- sh -c 'exit 9'
expect 127 '*cannot run ./absent*' "${second[@]}" slimwire bind ./absent
