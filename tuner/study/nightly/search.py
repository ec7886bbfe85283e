"""A search from the deployed config, with what is left of a night."""

from dataclasses import replace

from tuner.core.history import Study
from tuner.deployments.deployment import in_effect
from tuner.describe.flag_values import restated
from tuner.describe.translate import changes
from tuner.measure.server import Testbed
from tuner.setup.progress import Watcher
from tuner.setup.setup import Setup
from tuner.store.store import Store
from tuner.study.conclusion import Verdict
from tuner.study.nightly.night import Offer
from tuner.study.optimize import optimize
from tuner.study.result import NIGHTLY_SEARCH, load_result


def search_for_better(
    setup: Setup, testbed: Testbed, store: Store, watched: Study, seconds: float, watcher: Watcher
) -> Offer | None:
    """It goes on from earlier nights on this build, and like any study it starts from what other builds showed.

    It has a study of its own, so that what `report` and `export` show of the watched one stays as it is.
    """
    unnamed = replace(setup, settings=setup.settings.model_copy(update={"name": None}))
    name = f"{watched.name}/search-{unnamed.name.rpartition('-')[2]}"
    setup = replace(setup, settings=setup.settings.model_copy(update={"name": name, "budget": seconds}))
    result = load_result(store, *optimize(setup, testbed, store, watcher, NIGHTLY_SEARCH))
    if result.verdict != Verdict.IMPROVED or result.recommended is None:
        return None
    argv = result.recommended.config.argv
    own, better = setup.baseline.command, setup.baseline.engine.split(argv)
    same = restated(in_effect(own.flags), in_effect(better.flags), setup.baseline.defaults)
    diff = changes(own.without(same), better.without(same))
    return Offer(argv=argv, diff=tuple(diff), speedup=result.recommended.speedup)
