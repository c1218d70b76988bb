"""The example under a real SuperLink and two SuperNodes, on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from flower_support import LocalGrid
from flwr.app import Context, RecordDict
from support import ROOT

EXAMPLE = ROOT / "examples/federated"
CODEC, ROUNDS = "topk_int8:ratio=0.05", 3


def free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command, log):
    """Yields once the program listens on the port that ends its command."""
    with open(log, "w") as output:
        process = subprocess.Popen(map(str, command), stdout=output, stderr=output, start_new_session=True)
    try:
        deadline = time.monotonic() + 120
        while not listens(command[-1]):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        print(log.read_text())


def test_the_deployed_example_matches_the_one_in_this_process(tmp_path, monkeypatch, capsys):
    port, *node_ports = free_ports(3)
    address = f"127.0.0.1:{port}"
    (tmp_path / "config.toml").write_text(
        f'[superlink]\ndefault = "test"\n[superlink.test]\naddress = "{address}"\ninsecure = true\n'
    )
    monkeypatch.setenv("FLWR_HOME", str(tmp_path))
    monkeypatch.setenv("FLWR_SUPEREXEC_TASK_POLL_INTERVAL", "0.2")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    monkeypatch.syspath_prepend(EXAMPLE)
    import flower_app

    settings = {"codec": CODEC, "rounds": ROUNDS}
    flower_app.server(LocalGrid(flower_app.client), Context(1, 1, {}, RecordDict(), settings))
    want = capsys.readouterr().out.strip()
    assert float(want.split()[1].rstrip("%")) > 55 and f"after {50 * ROUNDS} steps" in want

    listen = ["--insecure", "--host", "127.0.0.1", "--port"]
    with ExitStack() as stack:
        stack.enter_context(running(["flower-superlink", *listen, port], tmp_path / "link.log"))
        for site, node_port in enumerate(node_ports):
            config = f"partition-id={site} num-partitions=2"
            command = [
                "flower-supernode",
                "--superlink",
                address,
                "--node-config",
                config,
                *listen,
                node_port,
            ]
            stack.enter_context(running(command, tmp_path / f"node{site}.log"))
        command = [
            "flwr",
            "run",
            EXAMPLE,
            "test",
            "--stream",
            "--run-config",
            f'codec="{CODEC}" rounds={ROUNDS}',
        ]
        result = subprocess.run(command, text=True, capture_output=True, timeout=240)
    assert want in result.stdout, result.stdout + result.stderr
