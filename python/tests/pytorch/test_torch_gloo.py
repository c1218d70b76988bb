"""The receives that the transport over Gloo posts ahead."""

import torch
from torch_ranks import FAST, SLOW, assert_same_bits, on_ranks

import slimwire
from slimwire.torch import connect

LONG = slimwire.Profile({"inter_node": slimwire.Link(1e10, latency=0.04)})


def bytes_posted_ahead(comm):
    return sum(len(transfer.spare) for lane in comm._gloo._ahead.values() for transfer in lane)


@on_ranks(2)
def test_receives_ahead_follow_the_profile(rank):
    comm = connect(profile=FAST, node_name=str(rank), chunk_bytes=256 << 10)
    values = torch.arange(1 << 20, dtype=torch.float32)
    for profile, is_wide in (FAST, False), (SLOW, True), (FAST, False), (LONG, True):
        comm.set_profile(profile)
        assert_same_bits(comm.allreduce(values * (rank + 1)), values * 3)
        # Each send tops up the receives. The short ones alone come to just over 1 MiB.
        comm.allreduce(values[:1])
        assert (bytes_posted_ahead(comm) > 2 << 20) == is_wide


@on_ranks(2)
def test_a_new_probe_suits_the_transport_to_its_link(rank):
    comm, links = connect(profile=SLOW, node_name=str(rank)), []
    comm._gloo.suit = links.append
    comm.probe(0.01)
    assert links == [comm.profile.link("inter_node")] != [SLOW.link("inter_node")]
