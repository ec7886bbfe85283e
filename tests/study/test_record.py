"""Recording a sweep, and searching the recording."""

import gzip
import json

import pytest
from typer.testing import CliRunner

from tests.support.simulated import SimulatedTestbed, setup_of
from tuner import api
from tuner.cli.main import app
from tuner.core.errors import BadInput
from tuner.core.history import Purpose
from tuner.core.paths import shipped
from tuner.core.records import ONE_USER
from tuner.setup.recording import read_recording
from tuner.store.store import Store
from tuner.study.record import Recorder, check_output

KNOBS = {"speculation": ["none", "mtp"], "draft_max": [1, 4], "context": ["8k", "256k"]}


def record(path, **settings):
    testbed = SimulatedTestbed(setup_of("-ngl 99 -c 8192", knobs=KNOBS, **settings))
    return Recorder(testbed.setup, testbed, path, lambda _: None, tasks=3, held_out=12).run()


def replay(path, **options):
    return api.optimize(api.load_settings(options={"replay": str(path), **options}))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my sweep.jsonl.gz"


def test_a_sweep_is_read_back_whole_with_the_configs_that_could_not_fit(path):
    trials = record(path)
    launches = read_recording(path).launches
    assert [(one.config, one.samples) for one in launches] == [(one.config, one.launch.samples) for one in trials]
    assert sorted(launch.outcome for launch in launches) == ["ok"] * 3 + ["out-of-memory"] * 3


def test_a_file_that_was_cut_off_loses_only_its_last_launch(path):
    trials = record(path)
    path.write_bytes(path.read_bytes()[:-40])
    assert len(read_recording(path).launches) == len(trials) - 1


def test_a_replay_quotes_held_out_replies_once_each_and_claims_no_proof(path):
    record(path)
    recording, result = read_recording(path), replay(path)
    assert (result.verdict, result.recommended.config.knobs["draft_max"]) == ("improved", 4)
    confirming = [one for one in Store().launches(result.run.id) if one.config == result.recommended.config]
    quoted = [sample.request_id for one in confirming if one.purpose == Purpose.CONFIRM for sample in one.counted]
    assert sorted(quoted) == sorted(one.id for task in recording.header.held_out for one in task if one.timed)
    assert not {sample.request_id for trial in result.trials for sample in trial.launch.counted} & set(quoted)
    assert result.recommended.proof.depth is None
    assert any("were not proved" in note for note in result.notes)


def test_a_replayed_trial_is_charged_its_load_and_the_replies_that_it_asked_for(path):
    record(path)
    launch = replay(path).trials[1].launch
    assert launch.total_s == pytest.approx(launch.load_s + sum(sample.reply.wall_s for sample in launch.samples))


@pytest.mark.parametrize("sampler", ["guided", "tpe", "grid"])
def test_a_replay_of_half_a_sweep_tries_only_what_was_recorded(path, sampler):
    recorded = {trial.config for trial in record(path, trials=3, seed=1)}
    assert {trial.config for trial in replay(path, sampler=sampler).trials} <= recorded


def test_every_output_of_a_replay_says_that_it_is_one(path):
    record(path)
    run = CliRunner().invoke
    assert json.loads(run(app, ["optimize", "--replay", str(path), "--name", "mine", "--json"]).stdout)["replay"]
    for command in (["report"], ["studies"], ["export", "helm"], ["export", "command"], ["export", "json"]):
        assert "replay" in run(app, command).stdout.lower(), command


@pytest.mark.parametrize(
    "content", [b"", b"plain text", gzip.compress(b'{"format": "another"}\n')], ids=["empty", "text", "gzip"]
)
def test_another_kind_of_file_is_refused(path, content):
    path.write_bytes(content)
    with pytest.raises(BadInput, match="not a recording"):
        replay(path)


def test_an_option_that_the_recording_fixes_is_refused(path):
    with pytest.raises(BadInput, match="--vram-limit"):
        replay(path, vram_limit="8GiB")


def test_an_existing_file_is_not_recorded_over(path):
    path.write_text("mine")
    with pytest.raises(BadInput, match="exists"):
        check_output(path)
    assert path.read_text() == "mine"


def test_the_benchmark_scores_picks_on_replies_that_no_strategy_saw(path, tmp_path, capsys):
    from benchmarks.search.__main__ import main
    from benchmarks.search.splits import splits

    record(path)
    all_splits = splits(read_recording(path), rotate=True)
    assert len(all_splits) == 30
    for split in all_splits:
        assert len({task[0].id for task in (*split.search, *split.choosing, *split.scoring)}) == 15
    main([str(path), "--seeds", "2", "--plot", str(tmp_path / "gap.svg")])
    guided = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("| guided"))
    assert guided.split(" | ")[3].startswith("0.0%")
    assert (tmp_path / "gap.svg").read_text().count("<polyline") == 3


def test_the_demo_replays_the_shipped_sweep_down_to_helm_values():
    shown = CliRunner().invoke(app, ["demo", "--replay"])
    assert shown.exit_code == 0
    assert "Replay of a recording" in shown.stdout
    assert "Recommended: " in shown.stdout
    assert "ngram-" in shown.stdout.rpartition("# Study")[2]
    assert "args:" in shown.stdout.rpartition("# Study")[2]


@pytest.mark.real
def test_a_sweep_of_the_real_engine_replays_without_it(engine_v1, toys, path, tmp_path):
    space = tmp_path / "space.yaml"
    space.write_text("knobs: {speculation: [mtp], draft_max: 2}")
    command = f"llama-server -m {toys / 'toy-mtp.gguf'} -c 2048 -np 1 --fit off -t 1"
    given = {"gpu": "cpu", "binary": str(engine_v1), "command": command, "space": str(space), "workload": "chat"}
    assert api.record(api.load_settings(options=given | {"reply_tokens": 16}), path, tasks=1, held_out=2) == 2
    recorded = [launch.counted[0].reply for launch in read_recording(path).launches]
    replayed = [trial.launch.counted[0].reply for trial in replay(path, sampler="grid").trials]
    assert [(one.decode_ms, one.accepted) for one in replayed] == [(one.decode_ms, one.accepted) for one in recorded]
    assert recorded[1].rounds


def test_a_replay_stores_no_secret_of_a_released_recording(tmp_path, tuner_home):
    text = gzip.decompress((shipped("studies") / "recordings" / "h100.jsonl.gz").read_bytes()).decode()
    header, *launches = text.replace('"argv":[', '"argv":["--connect-code","hunter1",').splitlines()
    header = json.dumps(json.loads(header) | {"env": {"DB_CONN": "hunter2"}})
    (path := tmp_path / "old.jsonl.gz").write_bytes(gzip.compress("\n".join([header, *launches]).encode(), 1))
    assert len(replay(path, trials=2).trials) == 2
    assert b"hunter" not in (tuner_home / "tuner.db").read_bytes()


def test_a_released_recording_reads_as_one_user_on_one_device():
    recording = read_recording(shipped("studies") / "recordings" / "h100.jsonl.gz")
    first = recording.launches[0]
    assert (recording.header.format, first.config) == ("tuner recording 1", recording.header.baseline.config)
    assert first.peak_memory_by_device_mib == {"CUDA0": first.peak_memory_mib}
    assert (first.loads, first.samples[1].started_s) == ([ONE_USER], first.samples[0].reply.wall_s)
