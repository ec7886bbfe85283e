"""`-hf user/repo[:quant]` as a file on disk, chosen by the rules of llama.cpp's common/download.cpp."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

import platformdirs

from tuner.core.errors import BadInput, CannotRun
from tuner.core.paths import at_home
from tuner.describe.surroundings import surroundings
from tuner.machine.shards import shards

CACHE_VARIABLES = frozenset({"LLAMA_CACHE", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME"})
_SET_TOKEN = "set HF_TOKEN. A mirror gets only a token that is set beside its address."
_DEFAULT_QUANTS = ("Q4_K_M", "Q8_0")
_PROJECTOR = "mmproj"
MODEL = ""  # among the kinds of file; the others are the words in the names of sidecars


@dataclass(frozen=True)
class Hub:
    """The hub and its caches, as one server would reach them."""

    own_env: Mapping[str, str] = field(default_factory=dict, repr=False)  # the server's, over the tuner's
    mounted: tuple[Path, ...] = ()  # a container's caches on this machine, which are searched and never written

    def cached_file(self, reference: str, file: str | None = None, kinds: Sequence[str] = (MODEL,)) -> Path | None:
        """The file of the first of these kinds, or its first shard, if all of it is here. Never uses the network."""
        repo, quant = _parse(reference)
        for files in self._cached_copies(repo):
            if name := _choose(files, quant, file, kinds):
                return files[name]
        return None

    def cached_projector(self, reference: str, file: str | None = None) -> Path | None:
        """The vision projector that the server would load beside the cached model."""
        repo, quant = _parse(reference)
        for files in self._cached_copies(repo):
            if (model := _choose_model(files, quant, file)) and (name := _choose_sidecar(files, model, _PROJECTOR)):
                return files[name]
        return None

    def download(self, reference: str, file: str | None = None, kinds: Sequence[str] = (MODEL,)) -> Path:
        """Fetch whatever shards are missing, into the cache that llama.cpp reads too, and return the first."""
        if cached := self.cached_file(reference, file, kinds):
            return cached
        repo, _ = _parse(reference)
        fetched = [self.fetch(repo, name) for name in self._remote_sizes(reference, file, kinds)]
        return fetched[0]

    def download_size_mib(self, reference: str, file: str | None = None, kinds: Sequence[str] = (MODEL,)) -> float:
        """The size of the model over all its shards, as the hub states it."""
        return sum(self._remote_sizes(reference, file, kinds).values()) / 2**20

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
            root = cache / f"models--{repo.replace('/', '--')}"
            current = (root / "refs/main").read_text().strip() if (root / "refs/main").is_file() else ""
            for snapshot in sorted(
                root.glob("snapshots/*"), key=lambda path: (path.name != current, -path.stat().st_mtime)
            ):
                yield {path.relative_to(snapshot).as_posix(): path for path in snapshot.rglob("*") if path.is_file()}
        # Older builds and their forks keep user_repo_file.gguf in one folder.
        prefix = f"{repo.replace('/', '_')}_"
        for cache in caches:
            yield {path.name.removeprefix(prefix): path for path in cache.glob(f"{prefix}*.gguf")}

    def _remote_sizes(self, reference: str, file: str | None, kinds: Sequence[str]) -> dict[str, int]:
        from huggingface_hub import HfApi

        repo, quant = _parse(reference)
        with _explained(repo, self._token):
            siblings = HfApi(self._endpoint, self._token).model_info(repo, files_metadata=True).siblings or []
        sizes = {sibling.rfilename: sibling.size or 0 for sibling in siblings}
        if model := _choose(sizes, quant, file, kinds):
            return {name: sizes[name] for name in shards(model)}
        offered = sorted({shards(name)[0] for name in sizes if name.endswith(".gguf")})
        if not offered:
            remedy = "Name a repository of GGUFs; such names usually end in -GGUF."
            raise BadInput(f"{repo} holds no GGUF file.", remedy)
        raise BadInput(f"{repo} has no model '{file or quant}'.", f"Its GGUF files are: {', '.join(offered)}.")


def cache_folders(env: Mapping[str, str]) -> list[str]:
    """The first is the one llama.cpp uses. LLAMA_CACHE hides the other from it, but not from the tuner."""
    home = env.get("HF_HOME") or f"{env.get('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    shared = env.get("HF_HUB_CACHE") or env.get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    return list(filter(None, (env.get("LLAMA_CACHE"), shared)))


def _endpoint_in(env: Mapping[str, str]) -> str | None:
    return (env.get("MODEL_ENDPOINT") or env.get("HF_ENDPOINT") or "").rstrip("/") or None


def _parse(reference: str) -> tuple[str, str]:
    found = re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)(?::([\w.+-]*))?", reference.strip(), re.ASCII)
    if not found:
        raise BadInput(f"'{reference}' is not a Hugging Face reference.", "Write it as user/repo or user/repo:Q4_K_M.")
    return found[1], "" if found[2] in (None, "latest") else found[2]


def _choose(names: Iterable[str], quant: str, file: str | None, kinds: Sequence[str]) -> str | None:
    model = _choose_model(names, quant, file)
    chosen = (model if kind == MODEL else _choose_sidecar(names, model or "", kind, quant) for kind in kinds)
    return next(filter(None, chosen), None)


def _choose_model(names: Iterable[str], quant: str, file: str | None) -> str | None:
    present = set(names)
    whole = sorted(name for name in present if present.issuperset(shards(name)))
    if file:
        # The flat cache spells a folder's slash as an underscore.
        return next((shards(name)[0] for name in whole if name in (file, file.replace("/", "_"))), None)
    others = (_PROJECTOR, "imatrix", *surroundings().sidecars)
    models = [
        name
        for name in whole
        if name.endswith(".gguf") and not any(word in PurePosixPath(name).name for word in others)
    ]
    for wanted in (quant,) if quant else _DEFAULT_QUANTS:
        for name in models:
            if re.search(f"(?:^|[-./]){re.escape(wanted)}[.-]", name, re.IGNORECASE):
                return name
    return models[0] if models and not quant else None


def _choose_sidecar(names: Iterable[str], model: str, word: str, quant: str = "") -> str | None:
    """In the nearest folder at or above the model's, then of that very quant, then of the nearest precision."""
    folders = list(PurePosixPath(model or "none").parents)
    bits = _bits(f"-{quant}.gguf" if quant else model)
    ranked = [
        (folders.index(folder), f"-{quant}.".upper() not in name.upper(), abs(_bits(name) - bits), name)
        for name in names
        if name.endswith(".gguf") and word in name and (folder := PurePosixPath(name).parent) in folders
    ]
    return min(ranked)[-1] if ranked else None


def _bits(name: str) -> int:
    stem = re.sub(r"(-\d{5}-of-\d{5})?\.gguf$", "", name)
    found = re.search(r"[-.][A-Z_]*(\d+)[A-Z0-9_]*$", stem, re.IGNORECASE)
    return int(found[1]) if found else 0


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
