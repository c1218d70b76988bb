#!/usr/bin/env bash
# slimwire explain and slimwire probe, and the line that SLW_LOG prints.
# shellcheck source=tests/support/script.sh
source "$(dirname "$0")/../support/script.sh"
cd "$checkout/tests/comm"
unset SLW_PROFILE

# 16 MiB as fp8 with its scales is 4.06 MiB, which takes 4.26 s at 1 MB/s.
slow=$scratch/slow.json
echo '{"version": 1, "links": {"inter_node": {"bandwidth": "1 MB/s", "latency": "1 us"}}}' >"$slow"
expect 0 '*simulated*8 Mbit/s usable*  none  *gather *16.8 s *16 MiB *\* fp8  *gather *4.26 s *4.06 MiB * 0.027 * 0.062*' \
    slimwire explain allreduce --size 16M --profile "$slow"
expect 0 '*\* none *direct *12.6 s *12 MiB*' \
    env SLW_PROFILE="$slow" slimwire explain all-gather --size 16M --nodes 4 -d int32
expect 0 '*128 nodes of 8 ranks*\* fp8 *hierarchical*' \
    slimwire explain allreduce --size 64M --nodes 128 --per-node 8 --profile ../../profiles/pcie-25gbe.json
expect 0 '*device_device*\* none *' slimwire explain allreduce --size 4K --nodes 1 --per-node 8 --device cuda \
    --profile ../../profiles/nvlink-infiniband.json
expect 0 '*25 Gigabit*Buffers: in CPU memory*describes GPUs*--device cuda*23.5 Gbit/s usable*' \
    slimwire explain allreduce --size 1M --profile pcie-25gbe
expect 0 '*Buffers: in GPU memory, with the codecs on the GPU?inter_node*' \
    slimwire explain allreduce --size 1M --profile pcie-25gbe --device cuda
expect 0 '*on one core?inter_node: 94 Mbit/s usable*' env SLW_PROFILE=wan-100mbit slimwire explain allreduce --size 1M
expect 1 '*pcie-10gbe*nvlink-infiniband, pcie-25gbe, wan-100mbit*' slimwire explain allreduce --size 1M --profile pcie-10gbe
cp "$slow" "$scratch/wan-100mbit"
expect 0 '*inter_node: 8 Mbit/s usable*' env -C "$scratch" slimwire explain allreduce --size 1M --profile wan-100mbit
expect 0 '*expected error*\* rot5 *gather *2.75 s * 0.053 *' \
    slimwire explain allreduce --size 16M --profile "$slow" -c auto:error=0.06
expect 0 '*\* rot8:row=1000 *' slimwire explain sendrecv --size 1M --profile "$slow" --token-width 1000
expect 0 '*none  *32 * exact*fp8  *8.125 * 0.027  no * of each value*rot2  *2.25 *topk * needed *yes*' slimwire codecs
expect 0 '*topk_int8:ratio=0.01  *0.1669 *' slimwire codecs TOPK_int8:ratio=1e-2
expect 2 '*unknown codec "rot7"*' slimwire codecs fp8 rot7
expect 0 '*typical figures*' slimwire explain sendrecv --size 1M
expect 2 '*one collective and --size*' slimwire explain allreduce
expect 2 '*unknown collective "scan"*' slimwire explain scan --size 1M
expect 2 'slimwire: *int9*' slimwire explain allreduce --size 1M -c int9
expect 2 '*unknown operation "prod"*' slimwire explain allreduce --size 1M -o prod
expect 2 '*less than one float32 for each rank*' slimwire explain alltoall --size 16 --nodes 8
expect 2 '*from 1 to 1048576 ranks*' slimwire explain allreduce --size 1M --nodes 100000 --per-node 100
expect 1 '*cannot open absent.json*' slimwire explain allreduce --size 1M --profile absent.json

{ echo first && slimwire import ../link/data/osu-5-bw.txt --link inter_node -o /dev/stdout; } >"$scratch/log"
expect 0 'first*inter_node*' cat "$scratch/log"

[[ $MPIEXEC && $(command -v slimwire-mpi) ]] || skip "the probe needs MPI"
saved=$scratch/cluster.json
expect 0 '*2 ranks of 1 node*intra_node: *bandwidth from * burst*latency *from * round trips*pays from*bfloat16*topk_int8*' \
    "$MPIEXEC" -n 2 slimwire probe --seconds 0.05 --name Desk -o "$saved"
expect 0 '*"Desk"*"intra_node"*"int8"*' cat "$saved"
expect 0 '*measured by slimwire*' slimwire explain allreduce --size 1M --nodes 1 --per-node 2 --profile "$saved"
expect 2 '*one rank has no link*' "$MPIEXEC" -n 1 slimwire probe

SLW_LOG=info "$MPIEXEC" -n 2 slimwire bench allreduce -b 4K -e 4K --codec auto --round-time 0.001 \
    --profile "$saved" >"$scratch/log" 2>&1
expect 0 2 grep -c 'allreduce (sum) of 1024 float32 on 2 ranks at .* predicted), because it is' "$scratch/log"
