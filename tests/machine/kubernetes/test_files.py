import io
import random
import subprocess

from tuner.machine.kubernetes.cluster import Output
from tuner.machine.kubernetes.files import open_in_pod


def test_a_file_is_read_in_ranges_by_a_shell_that_stands_in_for_the_pods(tmp_path):
    data, sent = random.Random(0).randbytes(9 * 2**20), []
    (tmp_path / "a file").write_bytes(data)

    def execute(command):
        done = subprocess.run(command, capture_output=True)
        sent.append(len(done.stdout))
        return Output(code=done.returncode, stdout=done.stdout, stderr=done.stderr.decode())

    with open_in_pod(execute, str(tmp_path / "a file")) as file:
        assert file.read(100) == data[:100]
        assert sum(sent) < len(data) / 2
        assert file.seek(0, io.SEEK_END) == len(data)
        file.seek(7)
        assert file.read() == data[7:]
