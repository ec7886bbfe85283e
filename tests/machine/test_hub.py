from functools import partial

import pytest

from tests.support.hub import serving_hub, write_model
from tests.support.serving import call, wait_until_serving
from tuner.core.errors import BadInput, CannotRun
from tuner.core.records import Card
from tuner.describe.gguf import read_shape
from tuner.machine.hub import Hub, with_shapes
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


@pytest.fixture
def repository(tmp_path):
    """The stand-in hub, and a client of it."""
    folder = tmp_path / "repo"
    write_model(folder / "m-Q8_0.gguf", layer_mib=8)
    write_model(folder / "m-UD-Q3_K_XL.gguf", layer_mib=3)
    write_model(folder / "Q6_K/m-Q6_K.gguf", layer_mib=6, shards=2)
    for name in ("mtp-m-Q4_0.gguf", "mtp-m-Q8_0.gguf", "dflash-m-Q8_0.gguf", "mmproj-F16.gguf"):
        write_model(folder / name, layer_mib=1)
    (folder / "m-Q2_K-00001-of-00002.gguf").touch()
    with serving_hub({"user/repo": folder}) as served:
        yield served, Hub({"MODEL_ENDPOINT": served.url, "HF_TOKEN": "hf_mine"})


def test_a_repositorys_models_and_drafters_are_listed_in_one_request(repository):
    served, client = repository
    files = client.files("user/repo")
    assert [f"{file.kind}{file.quant}" for file in files] == [
        *("UD-Q3_K_XL", "Q6_K", "Q8_0"),
        *("mtp-Q4_0", "mtp-Q8_0", "dflash-Q8_0"),
    ]
    assert [file.name for file in client.drafters_beside(files[0])] == ["mtp-m-Q4_0.gguf", "dflash-m-Q8_0.gguf"]
    assert len(served.requests) == 1
    with pytest.raises(BadInput, match=r"no model 'Q5_0'.*m-Q8_0\.gguf"):
        client.find("user/repo:Q5_0")


def test_a_split_models_shape_and_path_are_known_before_its_download(repository, cache, tmp_path):
    served, client = repository
    file = client.find("user/repo:Q6_K")
    shape, path = file.shape, file.path
    assert served.sent_bytes < file.size_bytes / 20
    assert not (file.is_cached or cache.exists())
    assert file.download() == path == client.cached_file("user/repo:Q6_K")
    assert shape == read_shape(str(path), partial(open, mode="rb")).model_copy(update={"weights_digest": ""})
    assert shape.file_bytes == file.size_bytes


def test_the_token_goes_to_the_hub_and_not_to_the_storage_that_it_redirects_to(repository):
    served, client = repository
    assert client.find("user/repo:Q8_0").shape.layers == 4
    assert {(path.startswith("/storage"), token) for path, token in served.requests} == {
        (False, "Bearer hf_mine"),
        (True, None),
    }


def test_a_file_that_cannot_be_read_costs_only_itself(repository, tmp_path):
    served, client = repository
    (tmp_path / "repo/m-Q5_0.gguf").write_text("<html>")
    served.refused.add("m-Q8_0.gguf")
    readable, notes = with_shapes(client.files("user/repo")[:4])
    assert [file.quant for file in readable] == ["UD-Q3_K_XL", "Q6_K"]
    assert "m-Q5_0.gguf is a web page" in notes[0]
    assert "Left out, m-Q8_0.gguf" in notes[1]
    assert "403" in notes[1]
    assert "sesame" not in notes[1]


def test_a_mirrors_refusal_is_explained_without_its_password(repository):
    served, _ = repository
    served.refused.add("user/repo")
    with pytest.raises(CannotRun, match=f"403.*{served.url}/api.*Check the network") as refusal:
        Hub({"MODEL_ENDPOINT": served.url.replace("//", "//me:sesame@")}).files("user/repo")
    assert "sesame" not in str(refusal.value)


def test_a_mirror_that_ignores_ranges_is_not_downloaded_from(repository):
    served, client = repository
    served.knows_ranges = False
    with pytest.raises(CannotRun, match="does not send parts of a file"):
        _ = client.find("user/repo:Q8_0").shape
