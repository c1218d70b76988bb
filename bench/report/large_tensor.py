"""One all-reduce in place, with feedback: its time, and the memory that it adds.

usage: large_tensor.py MIB CODEC RESULT
"""

import json
import resource
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from mpi4py import MPI

import slimwire


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    mib, codec, world = int(sys.argv[1]), sys.argv[2], MPI.COMM_WORLD
    comm = slimwire.Comm.from_mpi(world)
    generator, values = np.random.default_rng(world.rank), np.ones(mib << 18, np.float32)
    feedback = slimwire.Feedback(len(values))
    before, times = peak_mib(), []
    for _ in range(6):
        generator.standard_normal(out=values, dtype=np.float32)
        world.Barrier()
        start = time.perf_counter()
        comm.allreduce(values, out=values, codec=codec, feedback=feedback)
        times.append(world.allreduce(time.perf_counter() - start, MPI.MAX))
    if world.rank == 0:
        row = {
            "mib": mib,
            "codec": codec,
            "seconds": statistics.median(times[1:]),
            "added_mib": peak_mib() - before,
        }
        Path(sys.argv[3]).write_text(json.dumps({"rows": [row]}))


if __name__ == "__main__":
    main()
