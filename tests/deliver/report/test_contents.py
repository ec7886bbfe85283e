import csv
import io

import pytest
from markdown_it import MarkdownIt

from tests.support.made_up_study import OOM, OWN, config, failed
from tuner import api
from tuner.core.records import Load, Outcome
from tuner.deliver.report.csv import render_csv
from tuner.deliver.report.document import study_document
from tuner.deliver.report.effects import TrialSpeed, by_draft_length, effects, searched
from tuner.deliver.report.excerpts import excerpt
from tuner.deliver.report.html import render_page
from tuner.deliver.report.markdown import render_markdown
from tuner.study.conclusion import Verdict

QUOTING_LOG = """\
the end of a private text, begun before the tail
0.06.258.450 I slot update_slots: id  0 | task 77 | new prompt, n_ctx_slot = 2048
0.06.258.451 W slot update_slots: id  0 | task 77 | old: ... a private | prompt
0.06.258.452 W slot update_slots: id  0 | task 77 |     4242    4242    4242    4242
srv    operator(): got exception: {"error":{"message":"private"}}
terminate called after throwing an instance of 'std::runtime_error'
  what():  Failed to parse input at pos 12: a private reply
Note: its private second line
main: fetching with --hf-token hf_privateprivateprivate
/src/ggml-cuda.cu:97: CUDA error"""


def test_the_knobs_that_made_the_speeds_are_found_in_their_order(made_up):
    found = {effect.knob: effect for effect in effects(searched(made_up(count=60)).tried)}
    assert list(found)[:3] == ["speculation", "draft_max", "kv_type"]
    assert found["draft_max"].best in (3, 4) and found["draft_max"].worst == 16
    assert found["kv_type"].ratio == pytest.approx(1.14, abs=0.02)
    assert "threads" not in found or found["threads"].ratio < 1.03


def test_knobs_that_only_moved_together_share_their_effect():
    tried = [
        TrialSpeed({"speculation": "none", "batch": size, "ubatch": size}, gain) for size, gain in ((1, 1), (2, 4))
    ]
    assert [effect.ratio for effect in effects(tried)] == pytest.approx([2, 2], abs=0.05)


def test_speed_by_draft_length_is_relative_to_the_users_config(made_up):
    curve = by_draft_length(searched(made_up(count=3)).tried)["mtp"]
    assert curve == {4: [pytest.approx(1.58, rel=0.04)], 16: [1]}


def test_an_excerpt_keeps_the_engines_words_and_drops_what_it_quotes():
    shown = excerpt(QUOTING_LOG)
    assert "private" not in shown and "4242" not in shown
    assert all(words in shown for words in ("n_ctx_slot = 2048", "input at pos 12", "ggml-cuda.cu:97: CUDA error"))


@pytest.mark.parametrize("render", [render_page, render_markdown, render_csv, lambda one: str(study_document(one))])
def test_no_report_quotes_a_prompt_or_a_reply(made_up, render):
    messages = (
        "Failed to parse input at pos 3: private\nprivate",
        "The server ended (Abort). It last printed: private",
    )
    trials = [failed(config(5), message, QUOTING_LOG, Outcome.CRASH) for message in messages]
    text = render(made_up(more=trials))
    assert "input at pos 3" in text and "private" not in text


def test_csv_has_a_line_for_each_trial_and_no_formula(made_up):
    messages = ("=1+1", " +1", "\t@SUM(A1)", '-1,"x"\ny')
    text = render_csv(made_up(count=10, more=[failed(config(5), message) for message in messages]))
    lines = list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))
    assert [line["message"] for line in lines[9:]] == [OOM, *(f"'{message}" for message in messages)]
    assert lines[0]["argv"] == "'" + " ".join(OWN.argv)
    assert float(lines[1]["search_decode_tokens_per_s"]) == pytest.approx(40, rel=0.03)
    assert (lines[9]["outcome"], lines[9]["search_decode_tokens_per_s"]) == ("out-of-memory", "")


def test_markdown_renders_names_and_logs_as_text(made_up):
    name = "<img src=x> [a](//example.org) *b* _c_ `d` | e\n# f"
    trial = failed(config(5), name, "error: ```\nerror: <img src=y>")
    markdown = render_markdown(made_up(model=name, argv=("--alias", "\n```\n<img src=z>"), more=[trial]))
    html = MarkdownIt().enable("table").render(markdown)
    assert not any(tag in html for tag in ("<img", "<a ", "<em>", "<h1>"))
    assert "&lt;img src=x&gt; [a](//example.org) *b* _c_ `d` | e # f" in html
    assert "<td>mtp, draft up to 4 tokens (recommended)</td>" in html


def test_an_unfinished_studys_front_keeps_the_quickest_at_each_context(made_up):
    result = made_up(count=60, verdict=Verdict.UNFINISHED)
    quickest = {}
    for row in sorted(result.front, key=lambda row: row.figures.decode_tokens_per_s.value):
        quickest[row.config.knobs["kv_type"]] = row.config.knobs.get("draft_max")
    assert quickest.keys() == {"f16", "q8_0", "q4_0"} and set(quickest.values()) <= {2, 3, 4, 6}
    assert result.baseline.config == OWN


def test_the_type_of_the_fastest_trial_is_never_called_the_worst():
    gains = {"ngram-mod": (1.5, 0.5, 0.5, 0.6), "mtp": (1.2, 1.1), "none": (1,)}
    tried = [TrialSpeed({"speculation": name}, gain) for name, its in gains.items() for gain in its]
    assert [(one.best, one.worst, one.ratio) for one in effects(tried)] == [("ngram-mod", "none", pytest.approx(1.5))]


@pytest.mark.parametrize("render", [render_page, render_markdown, lambda result: api.export(result, "helm")])
def test_a_replay_is_marked_and_claims_no_launch(made_up, render):
    text = render(made_up(replay=True))
    assert "Replay of a recording" in text and "fresh launches" not in text and "Measured" not in text


def test_every_format_states_the_load_and_json_has_its_figures(made_up):
    result = made_up(load=Load(4), slos=["e2el:p90<1s"])
    document = study_document(result)
    best = document["recommended"]
    assert (document["load"], document["settled"]) == ({"concurrency": 4, "request_rate": None}, True)
    assert best["output_tokens_per_s"]["value"] == pytest.approx(
        4 * 256 / best["seconds_per_request"]["value"], rel=0.1
    )
    assert best["ttft_ms"]["p50"] == pytest.approx(250, rel=0.05) and best["goodput_requests_per_s"] == 0
    assert (best["engine"], best["model"]) == ("made-up engine", "qwen")
    assert best["peak_memory_by_device_mib"] == {"CUDA0": 20_100}
    assert all("4 users" in text for text in (render_markdown(result), api.export(result, "ini"), render_page(result)))
