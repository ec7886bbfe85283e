import io
import random
import tarfile
import threading
from contextlib import ExitStack, closing
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

from docker import APIClient

from tuner.machine.launchers.docker_files import open_in


def test_a_file_in_a_stand_in_daemons_archive_can_be_sought_in_and_closing_it_cleans_up(tmp_path):
    data, closed, cleanup = random.Random(0).randbytes(5 * 2**20), [], ExitStack()
    (tmp_path / "model").write_bytes(data)
    (tmp_path / "v1.44/containers/c").mkdir(parents=True)
    with tarfile.open(tmp_path / "v1.44/containers/c/archive", "w") as archive:
        archive.add(tmp_path / "model", "model")
    cleanup.callback(closed.append, True)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as daemon:
        threading.Thread(target=daemon.serve_forever, args=(0.01,), daemon=True).start()
        api = APIClient(f"tcp://127.0.0.1:{daemon.server_port}", version="1.44")
        with closing(api), open_in(api, "c", "/model", cleanup) as file:
            size, _ = file.seek(0, io.SEEK_END), file.seek(2**21)
            late, _ = file.read(9), file.seek(0)
            whole, was_closed = file.read(), bool(closed)
        daemon.shutdown()
    assert (size, late, whole == data) == (len(data), data[2**21 :][:9], True)
    assert (was_closed, closed) == (False, [True])
