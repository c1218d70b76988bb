import socket
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from torch.distributed import TCPStore

import slimwire
from slimwire.torch._meeting import meet

SHORT, LONG = timedelta(seconds=0.1), timedelta(seconds=30)


@pytest.mark.parametrize("use_libuv", [False, True])
def test_ranks_find_a_fresh_part_of_a_store_that_others_have_used(use_libuv):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        server = TCPStore(
            "127.0.0.1", port, None, True, master_listen_fd=listener.detach(), use_libuv=use_libuv
        )

    def join(rank, ranks):
        time.sleep(0.1 * (rank == 0))
        store = meet(TCPStore("127.0.0.1", port, use_libuv=use_libuv), rank, ranks, LONG)
        return store.add("arrivals", 1)

    for ranks, lonely in (2, 1), (3, 0):
        with pytest.raises(slimwire.PeerTimeoutError, match=f"rank {lonely} cannot connect"):
            meet(server, lonely, ranks, SHORT)
        with ThreadPoolExecutor(ranks) as threads:
            assert sorted(threads.map(join, range(ranks), [ranks] * ranks)) == [1, 2, 3][:ranks]
