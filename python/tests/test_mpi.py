"""Communicators over mpi4py, under mpirun. Run as a program, this file is one rank."""

import os
import subprocess
import sys

import numpy as np
import pytest

import slimwire


def loaded(name):
    with open("/proc/self/maps") as maps:
        return name in maps.read()


def check(comm, mpi):
    assert (comm.rank, comm.ranks) == (mpi.rank, mpi.size)
    values = np.random.default_rng(mpi.rank).integers(-99, 99, 200_000).astype(np.float32)
    want = mpi.allreduce(values)
    assert np.array_equal(comm.allreduce(values), want)
    with comm.group(wait=False) as request:
        rounded = comm.allreduce(values, codec="int8")
    request.wait()
    assert 0 < np.abs(rounded - want).max() <= 4 * 99 / 254
    return rounded


def main():
    from mpi4py import MPI

    assert not loaded("libslimwire_mpi")
    profile = slimwire.Profile.builtin("wan-100mbit")
    backwards = MPI.COMM_WORLD.Split(0, -MPI.COMM_WORLD.rank)
    with slimwire.Comm.from_mpi(backwards, profile=profile) as comm:
        assert loaded("libslimwire_mpi") and not comm._handle.needs
        direct = check(comm, backwards)
    with pytest.raises(ValueError, match="COMM_NULL"):
        slimwire.Comm.from_mpi(MPI.COMM_NULL)
    with pytest.raises(TypeError, match="mpi4py"):
        slimwire.Comm.from_mpi(0)

    # As in a wheel that was built without MPI.
    slimwire._abi.mpi = slimwire._ffi.Library("slimwire_absent", "MPI", {})
    comm = slimwire.Comm.from_mpi(profile=profile)
    assert comm._handle.needs and np.array_equal(check(comm, MPI.COMM_WORLD), direct)
    MPI.Finalize()
    comm.close()
    print("done")


def test_two_ranks():
    allow = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    mpirun = ["timeout", "120", "mpirun", "--oversubscribe", "--mca", "btl", "self,vader", "-n", "2"]
    command = [*mpirun, sys.executable, "-m", "mpi4py", __file__]
    result = subprocess.run(command, env=os.environ | allow, text=True, capture_output=True)
    assert result.returncode == 0 and result.stdout.count("done") == 2, result.stderr


if __name__ == "__main__":
    main()
