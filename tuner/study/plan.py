"""What a study would search, what should fit, and how long it should take. All of it is prediction."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tuner.core.errors import TunerError
from tuner.core.records import Knobs
from tuner.describe.engine import is_plain_model
from tuner.describe.knobs import chain
from tuner.describe.space import Space
from tuner.describe.space_file import BALANCED
from tuner.machine.hub import with_shapes
from tuner.machine.hub_names import MODEL
from tuner.predict.fit import Fit
from tuner.search.space import SearchSpace
from tuner.search.trials import Trials
from tuner.setup.budget import concluding_seconds, expected_launch_s, expected_trials
from tuner.setup.setup import Setup


@dataclass(frozen=True)
class Footprint:
    speculation: str
    kv_type: str
    placement: str
    memory_mib: float  # at the wanted context
    fits: bool
    largest_context_tokens: int
    memory_by_device_mib: Mapping[str, float]  # where there are several


@dataclass(frozen=True)
class Quantisation:
    """A model of the repository, whole on the card, with the baseline's speculation and cache."""

    name: str
    file: str
    size_bytes: int
    is_baseline: bool
    is_downloaded: bool
    footprint: Footprint


@dataclass(frozen=True)
class Plan:
    setup: Setup
    attached: bool  # whether the card is in this machine
    limit_mib: float
    space: Space
    context_tokens: int
    footprints: tuple[Footprint, ...]
    quantisations: tuple[Quantisation, ...]
    trials: int
    seconds: float


def make_plan(setup: Setup, attached: bool) -> Plan:
    settings = setup.settings
    if overrun := setup.prompt_cache_warning(setup.baseline.config, None):
        setup = replace(setup, notes=(*setup.notes, overrun))
    limit_mib, weights_mib = setup.planned_limit_mib, setup.target.weights_mib
    space = setup.problem(setup.fit(limit_mib), Trials(setup.baseline.config)).space
    launch_s = expected_launch_s(settings, weights_mib)
    trials = max(min(expected_trials(settings, weights_mib), space.choices.size + 2), 2)
    seconds = min(trials * launch_s + concluding_seconds(settings, launch_s), settings.budget)
    space = replace(space, context_tokens=min(space.context_tokens, setup.target.trained_context))  # as a request gets
    quantisations, notes = _quantisations(setup, space)
    return Plan(
        setup=replace(setup, notes=tuple(dict.fromkeys((*setup.notes, *notes)))),
        attached=attached,
        limit_mib=limit_mib,
        space=replace(space.choices, notes=space.notes),
        context_tokens=space.context_tokens,
        footprints=_footprints(setup, space),
        quantisations=quantisations,
        trials=trials,
        seconds=seconds,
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
            point = {"speculation": speculation, "kv_type": kv_type, **placement, **depth}
            footprints.append(_footprint(fit, point, space.context_tokens))
    return tuple(footprints)


def _quantisations(setup: Setup, space: SearchSpace) -> tuple[tuple[Quantisation, ...], list[str]]:
    """Those of the model's repository, and notes on any that could not be read."""
    model = setup.model_file
    if not model or not model.hub or setup.settings.preset or setup.baseline.command.last("--offline"):
        return (), []
    try:
        files, notes = with_shapes([file for file in model.hub.files(model.text) if file.kind == MODEL])
    except TunerError as error:
        return (), [f"The repository's other quantisations are not shown. {error.cause}"]
    whole = {} if setup.card.is_cpu else {"placement": "gpu"}
    return tuple(
        Quantisation(
            name=file.quant or file.name,
            file=file.name,
            size_bytes=file.size_bytes,
            is_baseline=str(file.path) == model.path,
            is_downloaded=file.is_cached,
            footprint=_footprint(
                replace(setup, target=file.shape).fit(space.fit.limit_mib), whole, space.context_tokens
            ),
        )
        for file in files
        if is_plain_model(file.shape)
    ), notes


def _footprint(fit: Fit, point: Knobs, context_tokens: int) -> Footprint:
    config = fit.solve({**point, "shares": BALANCED}, {"context": context_tokens})
    estimate = fit.estimate(config)
    memory_mib = estimate.device_mib
    # The largest is solved with a margin to spare, and so can fall short of a context that just fits.
    wanted_tokens = min(context_tokens, fit.model.target.trained_context) if estimate.needed_mib <= fit.limit_mib else 0
    # As in the search, experts give way to the largest context.
    moved = {"placement": f"experts:{fit.model.target.layers}"} if point.get("placement") == "experts" else {}
    roomiest = fit.solve({**point, "shares": BALANCED, **moved}, {"context": context_tokens})
    largest_tokens = max(fit.largest_context(roomiest), wanted_tokens)
    return Footprint(
        speculation=str(config.knobs["speculation"]),
        kv_type=str(config.knobs["kv_type"]),
        placement=str(config.knobs.get("placement", "cpu")),
        memory_mib=memory_mib,
        fits=largest_tokens >= context_tokens,
        largest_context_tokens=largest_tokens,
        memory_by_device_mib=estimate.by_device_mib,
    )
