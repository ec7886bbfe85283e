"""RPC servers on loopback: devices that the real engine fills as it would GPUs. They prove no speed."""

import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import psutil


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def rpc_devices(engine, count):
    """The flag that offers them to a server, and their processes."""
    addresses, processes = [], []
    with ExitStack() as stack:
        for _ in range(count):
            port = free_port()
            arguments = [engine.with_name("ggml-rpc-server"), "-H", "127.0.0.1", "-p", str(port), "-t", "1"]
            process = stack.enter_context(psutil.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
            stack.callback(process.terminate)
            while not process.net_connections():
                assert process.poll() is None
                time.sleep(0.05)
            addresses.append(f"127.0.0.1:{port}")
            processes.append(process)
        yield f"--rpc {','.join(addresses)}", processes
