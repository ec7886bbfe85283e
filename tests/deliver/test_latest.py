"""Which study is meant where none is named."""

from contextlib import closing

import pytest

from tests.support.made_up_study import CARD, ENGINE
from tuner import api
from tuner.core.records import Card
from tuner.deliver.export.fleet import latest_for_each_gpu
from tuner.store.store import Store
from tuner.study.result import OPTIMIZE

EARLY_DRAFTER = "/cache/models/SmolLM2-135M-Instruct-Q8_0/SmolLM2-135M-Instruct-Q8_0.gguf"


@pytest.mark.parametrize("mark", [{"replay": True}, {"demo": True}, {"settings": {"draft": EARLY_DRAFTER}}])
def test_a_demo_is_the_latest_only_where_the_user_has_no_study(made_up, mark):
    made_up("first demo", card=Card("NVIDIA H100", 80_000), **mark)
    assert api.result().study.name == "first demo"
    made_up("mine")
    made_up("second demo", **mark)
    assert api.result().study.name == "mine"
    assert [one.study.name for one in latest_for_each_gpu(api.results())] == ["mine"]


def test_an_interrupted_rerun_does_not_make_an_older_study_the_latest(made_up):
    older, _ = made_up("older"), made_up("newer")
    with closing(Store()) as store, store.running(older.study, OPTIMIZE, ENGINE, CARD, older.run.info):
        pass
    assert api.result().study.name == "newer"
