from types import SimpleNamespace

import huggingface_hub
import pytest

from tests.support.serving import call, wait_until_serving
from tuner.core.errors import BadInput, CannotRun
from tuner.core.records import Card
from tuner.machine.hub import Hub
from tuner.machine.launchers.base import LaunchSpec
from tuner.machine.launchers.process import ProcessLauncher

hub = Hub()
SPLIT = [f"Q6_K/m-Q6_K-0000{index}-of-00002.gguf" for index in (1, 2)]
NAMES = ["m-IQ2_M.gguf", "m-Q4_K_M.gguf", "m-UD-Q3_K_XL.gguf", "m-Q8_0.gguf", "mmproj-F16.gguf", "mmproj-F32.gguf"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LLAMA_CACHE", str(tmp_path / "llama"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    return tmp_path / "llama"


def store(cache, names, target=__file__, commit="a" * 40):
    root = cache / "models--user--repo"
    for name in names:
        (root / "snapshots" / commit / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "snapshots" / commit / name).symlink_to(target)
    (root / "refs").mkdir(exist_ok=True)
    (root / "refs/main").write_text(commit)
    return root / "snapshots" / commit


@pytest.mark.parametrize(
    ("reference", "file", "expected"),
    [
        ("user/repo", None, "m-Q4_K_M.gguf"),
        ("user/repo:ud-q3_k_xl", None, "m-UD-Q3_K_XL.gguf"),
        ("user/repo:Q6_K", None, SPLIT[0]),
        ("user/repo:Q8_0", "m-IQ2_M.gguf", "m-IQ2_M.gguf"),
        ("user/repo:Q4_K", None, None),
        ("user/repo:F16", None, None),
        ("user/other", None, None),
    ],
)
def test_a_reference_resolves_to_its_cached_file(tmp_path, reference, file, expected):
    snapshot = store(tmp_path / "hub", NAMES + SPLIT)
    assert hub.cached_file(reference, file) == (expected and snapshot / expected)


def test_the_current_revision_wins_and_half_a_model_is_not_cached(cache):
    store(cache, NAMES, commit="0" * 40)
    current = store(cache, [*NAMES, SPLIT[0]])
    assert hub.cached_file("user/repo").parent == current
    assert hub.cached_projector("user/repo") == current / "mmproj-F16.gguf"
    assert hub.cached_file("user/repo:Q6_K") is None


def test_a_cache_that_may_not_be_read_is_passed_over(cache, tmp_path, monkeypatch):
    store(cache, NAMES)
    readable = store(tmp_path / "hub", NAMES)
    monkeypatch.setattr("os.access", lambda path, _: path != cache)  # root, as in CI, may read anything
    assert hub.cached_file("user/repo").parent == readable


def test_the_flat_names_of_older_builds_are_found(cache):
    cache.mkdir()
    for name in SPLIT:
        (cache / f"user_repo_{name.replace('/', '_')}").touch()
    first = cache / "user_repo_Q6_K_m-Q6_K-00001-of-00002.gguf"
    assert hub.cached_file("user/repo:Q6_K") == hub.cached_file("user/repo", SPLIT[0]) == first
    assert hub.cached_projector("user/repo") is None


@pytest.mark.real
@pytest.mark.parametrize("reference", ["user/repo", "user/repo:q3_k_xl"])
def test_the_real_server_picks_the_same_file(cache, engine_v1, toys, tmp_path, reference):
    store(cache, NAMES[:4], toys / "toy.gguf")
    launcher = ProcessLauncher([str(engine_v1)], card=Card("processor", 1024, is_cpu=True))
    running = launcher.start(LaunchSpec(("-hf", reference, "--offline", "-t", "1", "-c", "256"), tmp_path / "log"))
    try:
        assert call(f"{wait_until_serving(running).url}/props").json()["model_path"] == str(hub.cached_file(reference))
    finally:
        running.stop()


@pytest.mark.parametrize("reference", ["", "repo", "a/b/c", "../x", "a/b:(", "a/*"])
def test_a_malformed_reference_is_bad_input(reference):
    with pytest.raises(BadInput, match="user/repo:Q4_K_M"):
        hub.cached_file(reference)


def test_downloads_every_shard_from_a_stand_in_hub(monkeypatch, cache):
    listing = SimpleNamespace(siblings=[SimpleNamespace(rfilename=name, size=3 * 2**20) for name in NAMES + SPLIT])
    monkeypatch.setattr(huggingface_hub.HfApi, "model_info", lambda *_, **__: listing)
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda _, name, cache_dir, **__: store(cache_dir, [name]) / name
    )
    assert hub.download_size_mib("user/repo:Q6_K") == 6
    assert hub.download("user/repo:Q6_K") == hub.cached_file("user/repo:Q6_K")
    with pytest.raises(BadInput, match=r"no model 'Q5_0'.*m-Q8_0\.gguf"):
        hub.download("user/repo:Q5_0")


def test_a_failed_download_is_explained_without_its_signed_link(monkeypatch):
    def fail(*_, **__):
        raise ConnectionError("reset while reading https://me:sesame@example.invalid/blob?signature=sesame")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    with pytest.raises(CannotRun, match=r"reset while reading https://example\.invalid/blob\. Check the network"):
        hub.fetch("user/repo", "m.gguf")
