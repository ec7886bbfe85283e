import pytest

from tuner.core.units import parse_mib, parse_seconds, parse_tokens
from tuner.setup.settings import load_settings


@pytest.mark.parametrize(
    "written", [131072, "128k", "128K", " 128 k ", "131,072", "131_072", "0.125m", "131\u202f072", "128Ki tokens"]
)
def test_a_context_reads_the_same_however_it_is_written(written):
    assert parse_tokens(written) == 131072


@pytest.mark.parametrize(("written", "mib"), [("22GiB", 22528), ("22 gb", 22528), ("1.5G", 1536), ("22,528MiB", 22528)])
def test_memory_is_in_binary_units(written, mib):
    assert parse_mib(written) == mib


@pytest.mark.parametrize(
    ("written", "seconds"), [("30m", 1800), ("1h30m", 5400), ("2 min", 120), (90, 90), ("1.5h", 5400), ("1,800", 1800)]
)
def test_durations(written, seconds):
    assert parse_seconds(written) == seconds


@pytest.mark.parametrize(
    ("parse", "written"),
    [
        *((parse_tokens, text) for text in ("131.072", "-1", "0", "lots", "9" * 400, "")),
        *((parse_mib, text) for text in ("22", "22TB", "22.528 MiB", "0G")),
        *((parse_seconds, text) for text in ("0", "soon", "5ms", "-5m", "1..2")),
    ],
)
def test_ambiguous_or_senseless_amounts_are_refused_with_an_example(parse, written):
    with pytest.raises(ValueError, match="Write it"):
        parse(written)


@pytest.mark.parametrize("written", ["50MiB", "0.1GiB", "22.3GiB"])
def test_a_small_memory_limit_survives_being_read_from_a_file_and_stored(tmp_path, written):
    (tmp_path / "study.yaml").write_text(f"vram_limit: {written}")
    settings = load_settings(str(tmp_path / "study.yaml"))
    assert settings.vram_limit == load_settings(None, settings.model_dump(mode="json")).vram_limit == parse_mib(written)
