"""Agents' conversations on the real engine, with the hybrid toy."""

from tests.support.logs import assistant, lines, system, user
from tuner import api
from tuner.core.records import Load
from tuner.deliver.report.terminal import print_result
from tuner.describe.workloads import filler

AGENTS, SESSIONS, TURNS = 4, 3, 4


def interleaved_agents():
    for session in range(SESSIONS):
        histories = [[system(filler(10 * session + agent, 1000))] for agent in range(AGENTS)]
        for turn in range(TURNS):
            for agent, history in enumerate(histories):
                number = 1000 + 100 * session + 10 * turn + agent
                history.append(user(filler(number, 120)))
                yield {"messages": list(history), "max_tokens": 8}
                history.append(assistant(filler(1000 + number, 40)))


def test_a_poor_cache_setting_ends_in_a_confirmed_gain_from_the_cache_flags(engine_v1, toys, tmp_path, capsys):
    (log := tmp_path / "agents.jsonl").write_text(lines(*interleaved_agents()))
    command = f"{engine_v1} -m {toys / 'toy.gguf'} -c 8192 -np 4 -t 1 --ctx-checkpoints 0 --cache-ram 0"
    options = {"command": command, "workload": str(log), "gpu": "cpu", "budget": "75s"}
    runs = (api.optimize(api.load_settings(options=options)) for _ in range(4))
    result = next(one for one in runs if one.settled)  # a busy machine needs more than one
    print_result(result)
    shown = " ".join(capsys.readouterr().out.split())
    own, pick = result.baseline, result.recommended
    assert (result.verdict, result.run.info.load) == ("improved", Load(AGENTS)), shown
    assert pick.confirmed
    assert pick.speedup.low > 1
    assert pick.config.knobs["checkpoints"] > 0
    before, after = own.figures.rereading, pick.figures.rereading
    assert before.share > 0.6
    assert not after or after.share < before.share / 2
    assert f"Yours: {before.share:.0%} of prompt tokens were read again, at {before.seconds_per_request:.2f} s" in shown
    assert f"The main cause: {before.cause}. Recommended: " in shown
    print(shown)
