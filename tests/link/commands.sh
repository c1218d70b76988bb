#!/usr/bin/env bash
# slimwire import and slimwire topology.
# shellcheck source=tests/support/script.sh
source "$(dirname "$0")/../support/script.sh"
cd "$checkout/tests/link"

saved=$scratch/cluster.json
expect 0 '' slimwire import data/osu-*.txt --link inter_node --name Lab -o "$saved"
expect 0 '*"Lab"*"device_device"*"120 GB/s"*"inter_node"*"96 Gbit/s"*"2 us"*' \
    slimwire import --profile "$saved" data/nccl-2019-one-node.txt
expect 1 '*profile-v1.json: found no table*' slimwire import --profile "$saved" -o "$saved" data/profile-v1.json
expect 0 '*"96 Gbit/s"*' cat "$saved"
expect 1 '*cannot open absent.txt*' slimwire import absent.txt
expect 2 '*name the link class*' slimwire import data/osu-5-bw.txt
expect 2 '*at least one file*' slimwire import
expect 0 '*14 us for an NCCL group*16 KiB*stays with NCCL*16 MiB*may compress*\* none*nccl*' \
    slimwire explain allreduce --size 16K --nodes 1 --per-node 4 --device cuda --profile data/profile-v2.json

if [[ $(slimwire topology 2>&1) != *'built without'* ]]; then
    expect 0 'packages: *' slimwire topology
    expect 0 'packages: 2, cores: 6, GPUs: 0, NICs: 0' slimwire topology --synthetic 'package:2 core:3 pu:2'
    expect 0 '*GPU 7   0000:a2:00.0  PCIe 15.8 GB/s  near cores 0-7*mlx5_7 (RDMA port 1, ib7)' \
        slimwire topology --topology data/eight-gpus.xml -o "$saved"
    expect 0 '*"host_device"*"15.8 GB/s"*' cat "$saved"
    expect 1 '*osu-5-bw.txt: *lstopo*' slimwire topology --topology data/osu-5-bw.txt
fi
