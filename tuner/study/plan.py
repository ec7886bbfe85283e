"""What a study would search, what should fit, and how long it should take. All of it is prediction."""

from dataclasses import dataclass, replace

from tuner.describe.knobs import chain
from tuner.describe.space import Space
from tuner.machine.host import HostGpu
from tuner.prove.prompt_cache import prompt_cache_overrun
from tuner.search.space import SearchSpace
from tuner.search.trials import Trials
from tuner.setup.budget import SEARCH_SHARE, concluding_seconds, launch_allowance_s
from tuner.setup.setup import Setup

LOAD_MIB_PER_S = 3000  # from the page cache; a 12 GB model took 3.8 s on an H100
START_S = 0.7


@dataclass(frozen=True)
class Footprint:
    speculation: str
    kv_type: str
    placement: str
    memory_mib: float  # at the wanted context
    fits: bool
    largest_context_tokens: int


@dataclass(frozen=True)
class Plan:
    setup: Setup
    attached: bool  # whether the card is in this machine
    limit_mib: float
    space: Space
    context_tokens: int
    footprints: tuple[Footprint, ...]
    trials: int
    seconds: float


def make_plan(setup: Setup, attached: bool) -> Plan:
    settings = setup.settings
    if attached and (overrun := prompt_cache_overrun(setup.baseline.config, HostGpu().card.total_mib)):
        setup = replace(setup, notes=(*setup.notes, overrun))
    limit_mib = min(setup.card.total_mib - settings.headroom_mib, settings.vram_limit or setup.card.total_mib)
    space = setup.problem(setup.fit(limit_mib), Trials(setup.baseline.config)).space
    load_s = START_S + setup.target.weights_mib / LOAD_MIB_PER_S
    launch_s = load_s + launch_allowance_s(settings, load_s)
    affordable = int(SEARCH_SHARE * settings.budget / launch_s)
    trials = max(min(affordable, settings.trials or affordable, space.choices.size + 2), 2)
    seconds = min(trials * launch_s + concluding_seconds(settings, launch_s), settings.budget)
    return Plan(
        setup, attached, limit_mib, space.choices, space.context_tokens, _footprints(setup, space), trials, seconds
    )


def _footprints(setup: Setup, space: SearchSpace) -> tuple[Footprint, ...]:
    """One for each cache type under each kind of speculation that takes memory."""
    fit, own = space.fit, setup.baseline.config.knobs
    costly = [
        name
        for name in space.choices.values["speculation"]
        if len(chain(name)) == 1 and any(one.drafter for one in setup.baseline.active(name))
    ]
    spill = "experts" if setup.target.is_moe else "layers"
    placement = {} if setup.card.is_cpu else {"placement": spill if fit.larger_than_card else "gpu"}
    footprints = []
    for speculation in ("none", *costly):
        depths = space.choices.values.get("draft_max", ())
        depth = {"draft_max": depths[len(depths) // 2]} if depths and speculation != own["speculation"] else {}
        for kv_type in space.choices.values.get("kv_type", (own["kv_type"],)):
            config = space.config({"speculation": speculation, "kv_type": kv_type, **placement, **depth})
            memory_mib = fit.estimate(config).device_mib
            fits = memory_mib <= fit.limit_mib
            # The largest is solved with a margin to spare, and so can fall short of a context that just fits.
            largest_tokens = max(fit.largest_context(config), int(config.knobs["context"]) if fits else 0)
            footprints.append(
                Footprint(
                    speculation=str(speculation),
                    kv_type=str(kv_type),
                    placement=str(config.knobs.get("placement", "cpu")),
                    memory_mib=memory_mib,
                    fits=fits,
                    largest_context_tokens=largest_tokens,
                )
            )
    return tuple(footprints)
