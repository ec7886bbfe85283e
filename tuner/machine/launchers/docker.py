"""The server in a Docker container of its own for each launch."""

import os
import re
import signal
import threading
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import docker
import psutil
from docker.errors import APIError, DockerException, ImageNotFound, NotFound
from docker.models.containers import Container
from docker.models.images import Image
from docker.types import DeviceRequest
from pydantic import ValidationError

from tuner.core.errors import BadInput, CannotRun
from tuner.core.records import Card
from tuner.deployments.secrets import engine_variables
from tuner.machine.launchers import docker_files, local
from tuner.machine.launchers.base import Exit, Launcher, LaunchSpec, Running
from tuner.machine.launchers.stamp import Stamp

OWNER_LABEL = "tuner.owner"
_PORT = 8080
_REMOVE_TIMEOUT_S = 120
_RESCAN_S = 0.5  # finding a container's processes reads the whole process table, or asks the daemon


class DockerLauncher(Launcher):
    """`program` replaces the image's entrypoint; `mounts` maps a container's path to a host's path or a volume."""

    def __init__(
        self,
        image: str,
        *,
        card: Card,
        program: Sequence[str] = (),
        mounts: Mapping[str, str] = {},
        memory_limit_bytes: int | None = None,
    ) -> None:
        self._name = image
        self._card = card
        self._program = list(program)
        self._mounts = dict(mounts)
        self._memory_limit_bytes = memory_limit_bytes
        self._open_files = ExitStack()

    def has_image(self) -> bool:
        """False where using the launcher would pull it."""
        with _explained(), suppress(ImageNotFound):
            return bool(self._client.images.get(self._name))
        return False

    def identity(self) -> str:
        return f"{self._name} ({self._image.id})"

    def run(self, argv: Sequence[str], env: Mapping[str, str] = {}) -> str:
        with _explained(env):
            container = self._create(argv, env, {})
            try:
                container.start()
                try:
                    code = container.wait(timeout=local.RUN_TIMEOUT_S)["StatusCode"]
                except OSError as error:
                    raise CannotRun(
                        f"The program in {self._name} did not end within {local.RUN_TIMEOUT_S} s.",
                        "If the image's entrypoint is not llama-server, give the server's path with --binary.",
                    ) from error
                text = container.logs().decode(errors="replace")
            finally:
                _remove(container)
        if code in (126, 127):  # from init or the loader: the program or a library is missing
            raise CannotRun(
                f"The program in {self._name} does not start: {text.strip()[-500:]}.",
                "Give the server's path inside the image with --binary.",
            )
        return text

    def open(self, path: str) -> BinaryIO:
        if file := docker_files.on_host(path, self._mounts):
            return file.open("rb")
        return self.open_inside(path)

    def open_inside(self, path: str) -> BinaryIO:
        with _explained(), ExitStack() as cleanup:
            container = self._create(["--version"], {}, {})  # never started
            cleanup.callback(_remove, container)
            inside = Path(self._image.attrs["Config"].get("WorkingDir") or "/", path).as_posix()
            return self._open_files.enter_context(
                docker_files.open_in(self._client.api, str(container.id), inside, cleanup)
            )

    def host_mib(self) -> float:
        """The daemon's, which may be in a virtual machine or on another host."""
        with _explained():
            return float(self._client.info()["MemTotal"]) / 2**20

    def flag_variables(self) -> dict[str, str]:
        """Without the address, which upstream's images all set."""
        env = dict(entry.partition("=")[::2] for entry in (self._image.attrs["Config"] or {}).get("Env") or ())
        return {name: it for name, it in env.items() if re.fullmatch(r"LLAMA_ARG_(?!HOST$|PORT$)\w+", name)}

    def start(self, spec: LaunchSpec) -> Running:
        binds, renamed = docker_files.bind_files(spec.files, self._mounts)
        argv = [*(renamed.get(word, word) for word in spec.argv), "--host", "0.0.0.0", "--port", str(_PORT)]
        with _explained(spec.env):
            container = self._create(argv, spec.env, binds)
            try:
                return _RunningContainer(container, spec.log_path)
            except BaseException:
                _remove(container)
                raise

    def remove_orphans(self) -> list[str]:
        removed = []
        with _explained():
            # Sparse, because inspecting a container waits for whoever is reading a file from it.
            for container in self._client.containers.list(all=True, filters={"label": OWNER_LABEL}, sparse=True):
                with suppress(ValidationError):
                    if Stamp.model_validate_json(container.attrs["Labels"][OWNER_LABEL]).is_gone():
                        _remove(container)
                        removed.append(f"container {container.short_id}")
        return removed

    def close(self) -> None:
        with _explained():
            self._open_files.close()

    @cached_property
    def _client(self) -> docker.DockerClient:
        with _explained():
            return docker.from_env()

    @cached_property
    def _image(self) -> Image:
        """Looked up once, so that a tag that moves during a study does not change the engine under it."""
        with _explained():
            try:
                with suppress(ImageNotFound):
                    return self._client.images.get(self._name)
                # images.pull() discards the progress, in which the daemon tells of a failure midway.
                for progress in self._client.api.pull(self._name, stream=True, decode=True):
                    if "error" in progress or "errorDetail" in progress:
                        why = str(progress.get("error") or progress["errorDetail"].get("message")).rstrip(".")
                        raise CannotRun(
                            f"The pull of {self._name} failed: {why}.",
                            "Check the network and the free space in Docker's data folder, and run this again.",
                        )
                return self._client.images.get(self._name)
            except APIError as error:
                kind = BadInput if error.is_client_error() else CannotRun
                raise kind(
                    f"The image {self._name} is not here and could not be pulled: {error.explanation}.",
                    "Check its name, its tag and the network; a private registry needs 'docker login'.",
                ) from error

    def _create(self, argv: Sequence[str], env: Mapping[str, str], binds: Mapping[str, str]) -> Container:
        settings = self._image.attrs["Config"] or {}
        if not self._program and not settings.get("Entrypoint"):
            raise BadInput(f"{self._name} has no entrypoint.", "Give the server's path inside the image with --binary.")
        names = (entry.partition("=")[0] for entry in settings.get("Env") or ())
        variables = {**env, **local.device_env(self._card)}
        card = self._card
        cards = {"device_ids": card.uuids} if card.uuid else {"count": -1}
        drivers = ["gpu", "compute", "utility", "graphics"] if "Vulkan" in card.backends else ["gpu"]
        nodes = [Path(node) for node in local.device_files(card) if Path(node).exists()]
        return self._client.containers.create(
            self._image,
            list(argv),
            name=f"tuner-{uuid.uuid4().hex[:12]}",
            labels={OWNER_LABEL: Stamp.own().model_dump_json()},
            entrypoint=self._program or None,
            # A name without a value removes the image's variable.
            environment=[name for name in names if local.acts_as_flag(name) and name not in variables]
            + [f"{name}={value}" for name, value in variables.items()],
            mounts=docker_files.read_only_mounts({**self._mounts, **binds}),
            ports={f"{_PORT}/tcp": ("127.0.0.1", 0)},
            device_requests=[DeviceRequest(**cards, capabilities=[drivers])]
            * bool(card.uuids or "CUDA" in card.backends),
            devices=[f"{node}:{node}:rw" for node in nodes],
            # The groups that own them, for an image whose user is not root.
            group_add=sorted({str(file.stat().st_gid) for node in nodes for file in (node, *node.glob("*"))} - {"0"}),
            mem_limit=self._memory_limit_bytes,
            memswap_limit=self._memory_limit_bytes,  # no swap: past the limit it dies, as it would in a pod
            healthcheck={"test": ["NONE"]},
            log_config=docker.types.LogConfig(type="json-file"),  # the daemon's default may not be readable
            init=True,  # as process 1 the server would not die of its own abort
            detach=True,
        )


class _RunningContainer(Running):
    def __init__(self, container: Container, log_path: Path) -> None:
        self._container = container
        self._log_path = log_path
        self._exit: Exit | None = None
        self._lock = threading.Lock()
        self._removed = False
        self._memory_mib, self._rescan_at = 0.0, 0.0
        log = local.create_log(log_path)
        try:
            output = container.attach(stdout=True, stderr=True, stream=True)  # first, so that no line is missed
            container.start()
            container.reload()
        except BaseException:
            log.close()
            raise
        # A server that has already died has no port.
        published = (container.ports or {}).get(f"{_PORT}/tcp") or [{"HostPort": "0"}]
        self.url = f"http://127.0.0.1:{published[0]['HostPort']}"
        self._init = _local_process(container)
        self._follower = threading.Thread(target=self._follow, args=(output, log), daemon=True)
        self._follower.start()

    def exit(self) -> Exit | None:
        return self._exit

    def log(self) -> str:
        return local.read_log(self._log_path)

    def pids(self) -> frozenset[int]:
        return frozenset(process.pid for process in self._processes())

    def host_memory_mib(self) -> float:
        if self._exit:
            return 0.0
        if time.monotonic() >= self._rescan_at:
            self._memory_mib = local.resident_mib(self._processes()) if self._init else self._reported_mib()
            self._rescan_at = time.monotonic() + _RESCAN_S
        return self._memory_mib

    def stop(self) -> None:
        with self._lock, _explained():
            if self._removed:
                return
            with suppress(NotFound):
                self._container.stop(timeout=local.STOP_GRACE_S)
            self._follower.join(_REMOVE_TIMEOUT_S)
            _remove(self._container)
            self._removed = True

    def _processes(self) -> list[psutil.Process]:
        return local.family(self._init) if self._init and not self._exit else []

    def _reported_mib(self) -> float:
        try:
            report: Any = self._container.stats(stream=False, one_shot=True)
        except (DockerException, OSError):
            return 0.0
        memory = report["memory_stats"].get("stats", {})
        # cgroup v2's names, and v1's
        return float(sum(memory.get(key, 0) for key in ("anon", "file_mapped", "rss", "mapped_file"))) / 2**20

    def _follow(self, output: Iterator[bytes], log: BinaryIO) -> None:
        result = Exit(-signal.SIGTERM)  # if the daemon goes away, or someone removes the container
        with log, suppress(DockerException, OSError):
            for chunk in output:
                with suppress(OSError):  # a full disk; left unread, the output would block the server
                    log.write(chunk)
            code = self._container.wait()["StatusCode"]
            self._container.reload()
            result = Exit(local.signed_code(code), self._container.attrs["State"]["OOMKilled"])
        self._exit = result


def _local_process(container: Container) -> psutil.Process | None:
    """None where the daemon numbers processes differently, as in Docker Desktop's virtual machine."""
    pid = container.attrs["State"]["Pid"]
    with suppress(OSError, psutil.Error):
        if str(container.id) in Path(f"/proc/{pid}/cgroup").read_text():
            return psutil.Process(pid)
    return None


def _remove(container: Container) -> None:
    try:
        container.remove(force=True, v=True)  # v removes only the anonymous volumes that the image declares
    except NotFound:
        pass
    except APIError as error:
        if error.status_code != 409:  # someone else is removing it
            raise
        with suppress(NotFound):
            container.wait(condition="removed", timeout=_REMOVE_TIMEOUT_S)


@contextmanager
def _explained(env: Mapping[str, str] = {}) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, IsADirectoryError):  # open()'s own; the client wraps those of its socket
        raise
    except APIError as error:
        reason = str(error.explanation).rstrip(".")
        for name, value in env.items():
            if value and name not in engine_variables(env):
                reason = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", "[hidden]", reason)
        if re.search("device driver|nvidia-container|GPU vendor|CDI", reason):
            raise CannotRun(
                f"Docker cannot give a container the GPU: {reason}.",
                "Install the NVIDIA Container Toolkit and restart Docker, or use --launcher process.",
            ) from None
        if "bind source path does not exist" in reason:
            raise BadInput(f"Docker refused a mount: {reason}.", "Correct the path on the host.") from None
        raise CannotRun(f"Docker refused: {reason}.", "Correct that, or use --launcher process.") from None
    except (DockerException, OSError) as error:
        where = f" at {os.environ['DOCKER_HOST']}" if os.environ.get("DOCKER_HOST") else ""
        if "Permission denied" in str(error):
            raise CannotRun(
                f"You may not use the Docker daemon{where}.",
                "Add yourself to the 'docker' group and log in again, or use --launcher process.",
            ) from error
        raise CannotRun(f"No Docker daemon answers{where}.", "Start Docker, or use --launcher process.") from error
