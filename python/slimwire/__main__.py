"""The `slimwire` command, which is the C program that the wheel carries."""

import os
import signal
import sys

from . import _nccl
from ._ffi import native_path


def main() -> None:
    # Python ignores these, and the program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    program = native_path("bin/slimwire")
    if sys.argv[1:2] in (["bind"], ["topology"]) and native_path("bin/slimwire-hwloc").exists():
        program = native_path("bin/slimwire-hwloc")
    if nccl := _nccl.find():
        folders = os.environ.get("LD_LIBRARY_PATH"), os.fspath(nccl.parent)
        os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    try:
        os.execv(program, ["slimwire", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"slimwire: cannot run {program}: {error.strerror}")


if __name__ == "__main__":
    main()
