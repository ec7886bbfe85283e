"""The files of a hub repository: in the caches, by their headers alone, or downloaded."""

import io
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from http import HTTPStatus
from pathlib import Path
from typing import BinaryIO
from urllib.parse import urlsplit

import platformdirs

from tuner.core.errors import BadInput, CannotRun, TunerError
from tuner.core.paths import at_home
from tuner.describe.gguf import read_shape
from tuner.describe.shape import ModelShape
from tuner.describe.surroundings import surroundings
from tuner.machine.hub_names import (
    MODEL,
    PROJECTOR,
    choose,
    choose_sidecar,
    kind_of,
    parse_reference,
    quant_of,
    whole_ggufs,
)
from tuner.machine.ranges import RangeReader
from tuner.machine.shards import shards

CACHE_VARIABLES = frozenset({"LLAMA_CACHE", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME"})
_SET_TOKEN = "set HF_TOKEN. A mirror gets only a token that is set beside its address."
_TIMEOUT_S = 10  # of silence, as huggingface_hub allows a download
_READERS = 8  # as many as huggingface_hub downloads with


@dataclass(frozen=True)
class Hub:
    """The hub and its caches, as one server would reach them."""

    own_env: Mapping[str, str] = field(default_factory=dict, repr=False)  # the server's, over the tuner's
    mounted: tuple[Path, ...] = ()  # a container's caches on this machine, which are searched and never written
    _listings: dict[str, list["HubFile"]] = field(default_factory=dict, init=False, repr=False, compare=False)

    def cached_file(self, reference: str, file: str | None = None, kinds: Sequence[str] = (MODEL,)) -> Path | None:
        """The file of the first of these kinds, or its first shard, if all of it is here. Never uses the network."""
        repo, quant = parse_reference(reference)
        for files in self._cached_copies(repo):
            if name := choose(files, quant, file, kinds):
                return files[name]
        return None

    def cached_projector(self, reference: str, file: str | None = None) -> Path | None:
        """The vision projector that the server would load beside the cached model."""
        repo, quant = parse_reference(reference)
        for files in self._cached_copies(repo):
            if (model := choose(files, quant, file, (MODEL,))) and (name := choose_sidecar(files, model, PROJECTOR)):
                return files[name]
        return None

    def files(self, reference: str) -> list["HubFile"]:
        """The repository's models and then the drafters beside them, each smallest first. Downloads nothing."""
        kinds = (MODEL, *surroundings().sidecars)
        found = (file for file in self._listed(parse_reference(reference)[0]) if file.kind in kinds)
        return sorted(found, key=lambda file: (kinds.index(file.kind), file.size_bytes))

    def find(self, reference: str, file: str | None = None, kinds: Sequence[str] = (MODEL,)) -> "HubFile":
        """The file of the first of these kinds that the server would fetch."""
        repo, quant = parse_reference(reference)
        listed = {shard: one for one in self._listed(repo) for shard in one.shard_bytes}
        if name := choose(listed, quant, file, kinds):
            return listed[name]
        if not listed:
            remedy = "Name a repository of GGUFs; such names usually end in -GGUF."
            raise BadInput(f"{repo} holds no GGUF file.", remedy)
        offered = ", ".join(whole_ggufs(listed))
        raise BadInput(f"{repo} has no model '{file or quant}'.", f"Its GGUF files are: {offered}.")

    def drafters_beside(self, model: "HubFile") -> list["HubFile"]:
        """Of each kind, the one that the server would fetch for this model."""
        listed = {shard: one for one in self._listed(model.repo) for shard in one.shard_bytes}
        chosen = (choose_sidecar(listed, model.name, kind, model.quant) for kind in surroundings().sidecars)
        return [listed[name] for name in chosen if name]

    def read_range(self, repo: str, name: str, start: int, count: int) -> bytes:
        from huggingface_hub import get_session, hf_hub_url
        from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

        with _explained(repo, self._token):
            url = hf_hub_url(repo, name, endpoint=self._endpoint)
            headers = build_hf_headers(token=self._token) | {"Range": f"bytes={start}-{start + count - 1}"}
            with get_session().stream("GET", url, headers=headers, timeout=_TIMEOUT_S) as response:
                hf_raise_for_status(response)
                if response.status_code != HTTPStatus.PARTIAL_CONTENT:  # it would send the whole file
                    raise OSError(f"{self.host} does not send parts of a file")
                return response.read()[:count]

    def fetch(self, repo: str, name: str) -> Path:
        """Any one file of a repository."""
        from huggingface_hub import hf_hub_download  # slow to import, and most studies download nothing

        cache = self._caches[0]
        with _explained(repo, self._token):
            return Path(hf_hub_download(repo, name, cache_dir=cache, token=self._token, endpoint=self._endpoint))

    @property
    def host(self) -> str:
        return urlsplit(self._endpoint or "").hostname or "huggingface.co"

    @property
    def _env(self) -> dict[str, str]:
        return {**os.environ, **self.own_env}

    @property
    def _endpoint(self) -> str | None:
        return _endpoint_in(self._env)

    @property
    def _token(self) -> str | bool | None:
        """None stands for the saved login. llama.cpp never reads that, and so never sends it to a mirror of its own."""
        is_commands_mirror = self._endpoint != _endpoint_in(os.environ)
        token = (self.own_env if is_commands_mirror else self._env).get("HF_TOKEN", "").strip()
        return token or (False if is_commands_mirror or self._env.get("MODEL_ENDPOINT") else None)

    @property
    def _caches(self) -> list[Path]:
        flat = platformdirs.user_cache_dir("llama.cpp", False, opinion=False)
        return [at_home(folder).absolute() for folder in (*cache_folders(self._env), flat)]

    def _cached_copies(self, repo: str) -> Iterator[Mapping[str, Path]]:
        """Each copy of the repository on this machine, as its files by name; the current revision first."""
        caches = [cache for cache in (*self.mounted, *self._caches) if os.access(cache, os.R_OK | os.X_OK)]
        for cache in caches:
            root = _folder_of(repo, cache)
            current = (root / "refs/main").read_text().strip() if (root / "refs/main").is_file() else ""
            for snapshot in sorted(
                root.glob("snapshots/*"), key=lambda path: (path.name != current, -path.stat().st_mtime)
            ):
                yield {path.relative_to(snapshot).as_posix(): path for path in snapshot.rglob("*") if path.is_file()}
        # Older builds and their forks keep user_repo_file.gguf in one folder.
        prefix = f"{repo.replace('/', '_')}_"
        for cache in caches:
            yield {path.name.removeprefix(prefix): path for path in cache.glob(f"{prefix}*.gguf")}

    def _listed(self, repo: str) -> list["HubFile"]:
        from huggingface_hub import HfApi

        if repo not in self._listings:
            with _explained(repo, self._token):
                info = HfApi(self._endpoint, self._token).model_info(repo, files_metadata=True, timeout=_TIMEOUT_S)
            sizes = {sibling.rfilename: sibling.size or 0 for sibling in info.siblings or []}
            snapshot = _folder_of(repo, self._caches[0]) / "snapshots" / str(info.sha)
            self._listings[repo] = [
                HubFile(self, repo, name, {shard: sizes[shard] for shard in shards(name)}, snapshot)
                for name in whole_ggufs(sizes)
            ]
        return self._listings[repo]


@dataclass(frozen=True)
class HubFile:
    """A GGUF of a repository, with all its shards."""

    hub: Hub = field(compare=False)
    repo: str
    name: str  # of its first shard
    shard_bytes: Mapping[str, int] = field(compare=False)
    snapshot: Path  # the folder that a download goes to

    @property
    def kind(self) -> str:
        return kind_of(self.name)

    @property
    def quant(self) -> str:
        return quant_of(self.name)

    @property
    def size_bytes(self) -> int:
        return sum(self.shard_bytes.values())

    @property
    def is_cached(self) -> bool:
        return all(Path(shard).is_file() for shard in shards(str(self.path)))

    @property
    def path(self) -> Path:
        """Where it is, or where it will be."""
        return self.hub.cached_file(self.repo, self.name) or self.snapshot / self.name

    @property
    def shape(self) -> ModelShape:
        return _shape_of(self)

    def download(self) -> Path:
        """Fetch whatever shards are missing, into the cache that llama.cpp reads too, and return the first."""
        if not self.is_cached:
            self._refuse_full_disk()
            for shard in self.shard_bytes:
                self.hub.fetch(self.repo, shard)
        return self.path

    def _refuse_full_disk(self) -> None:
        """huggingface_hub only warns, and then leaves no room for the study's own database."""
        begun_bytes = sum(part.stat().st_size for part in self.snapshot.parents[1].glob("blobs/*.incomplete"))
        missing_bytes = sum(size for shard, size in self.shard_bytes.items() if not (self.snapshot / shard).is_file())
        folder = next(parent for parent in self.snapshot.parents if os.access(parent, os.F_OK))
        if missing_bytes - begun_bytes > (free_bytes := shutil.disk_usage(folder).free):
            raise CannotRun(
                f"{self.name} takes {missing_bytes / 1e9:.1f} GB, and {folder} has {free_bytes / 1e9:.1f} GB free.",
                "Free some space, or set LLAMA_CACHE to a folder on another disk.",
            )


@lru_cache(maxsize=256)  # in Python 3.11, a cached_property would let only one thread read at a time
def _shape_of(file: HubFile) -> ModelShape:
    if file.is_cached:
        return read_shape(str(file.path), lambda path: Path(path).open("rb"))

    def open_remote(shard: str) -> BinaryIO:
        if shard not in file.shard_bytes:
            raise FileNotFoundError(shard)
        return io.BufferedReader(RangeReader(file.shard_bytes[shard], partial(file.hub.read_range, file.repo, shard)))

    return read_shape(file.name, open_remote)


def with_shapes(files: Sequence[HubFile]) -> tuple[list[HubFile], list[str]]:
    """The files whose headers could be read, several at a time, and a sentence on each of the others."""

    def failure(file: HubFile) -> str:
        try:
            _ = file.shape
        except TunerError as error:
            return f"Left out, {file.name}: {error.cause}"
        return ""

    with ThreadPoolExecutor(_READERS) as pool:
        failures = dict(zip(files, pool.map(failure, files), strict=True))
    return [file for file in files if not failures[file]], list(filter(None, failures.values()))


def cache_folders(env: Mapping[str, str]) -> list[str]:
    """The first is the one llama.cpp uses. LLAMA_CACHE hides the other from it, but not from the tuner."""
    home = env.get("HF_HOME") or f"{env.get('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    shared = env.get("HF_HUB_CACHE") or env.get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    return list(filter(None, (env.get("LLAMA_CACHE"), shared)))


def _endpoint_in(env: Mapping[str, str]) -> str | None:
    return (env.get("MODEL_ENDPOINT") or env.get("HF_ENDPOINT") or "").rstrip("/") or None


def _folder_of(repo: str, cache: Path) -> Path:
    return cache / f"models--{repo.replace('/', '--')}"


@contextmanager
def _explained(repo: str, token: str | bool | None) -> Iterator[None]:
    from huggingface_hub import errors

    if isinstance(token, str) and not re.fullmatch(r"[!-~]+", token):  # the HTTP library's refusal would quote it
        raise BadInput(
            "HF_TOKEN holds a space, a line break or another character that no token has.", "Paste it again."
        )
    try:
        yield
    except errors.GatedRepoError as error:
        raise CannotRun(f"{repo} is gated.", f"Accept its terms on huggingface.co, and {_SET_TOKEN}") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise BadInput(
            f"Hugging Face has no repository {repo}.", f"Check the spelling; for a private one, {_SET_TOKEN}"
        ) from error
    except Exception as error:  # the HTTP library underneath, and so its errors, change with huggingface_hub's version
        # Download links are signed, and a mirror's address may hold a password.
        reason = re.sub(r"\?\S+|(?<=://)[^\s/@]+@", "", " ".join(str(error).split())).rstrip(".")
        raise CannotRun(
            f"Could not download from {repo}: {reason}.",
            "Check the network and the free disk space, or give a GGUF file's path.",
        ) from error
