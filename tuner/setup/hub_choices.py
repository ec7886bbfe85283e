"""What a hub repository without a quantisation stands for, beside the file that the server would take."""

import math
from dataclasses import dataclass, replace
from itertools import dropwhile

from tuner.deployments import Deployment
from tuner.describe.space import derive, with_drafter
from tuner.describe.space_file import BALANCED
from tuner.machine.hub import HubFile, with_shapes
from tuner.machine.hub_names import MODEL, bits_of, choose, parse_reference
from tuner.setup.budget import expected_trials
from tuner.setup.model_files import model_files
from tuner.setup.settings import Settings
from tuner.setup.setup import Setup

MAX_BITS = 8  # more gain nothing that can be measured
MOST_OF_THE_CARD = 1.5  # that a file may take and still fit, since its lookup tables stay on the host
TRIALS_FOR_A_MODEL = 2  # its first launch, and as much again for its divergence and its row


@dataclass(frozen=True)
class HubChoices:
    models: list[HubFile]
    drafters: list[HubFile]
    notes: list[str]


def is_whole_repository(settings: Settings, deployment: Deployment) -> bool:
    if not settings.model or settings.other_models or settings.preset or "--offline" in deployment.flags:
        return False
    model, _ = model_files(settings, deployment)
    return bool(model.hub) and not parse_reference(model.text)[1]


def beside_default(setup: Setup, *, knows_engine: bool) -> HubChoices:
    """By their headers alone, the files that a study can launch, and has the time to.

    Of the quantisations that fit, those are the largest of each bit width, and the nearest in size first.
    """
    model = setup.model_file
    assert model is not None
    assert model.hub is not None
    files = [file for file in model.hub.files(model.text) if file.kind == MODEL]
    own = next((file for file in files if str(file.path) == model.path), None)
    if own is None:
        return HubChoices([], [], [])
    names = [file.name for file in files]
    named = [
        it for it in files if 0 < bits_of(it.name) <= MAX_BITS and choose(names, it.quant, None, (MODEL,)) == it.name
    ]
    # All below one that fits do too, which saves reading a header of megabytes for each.
    fitting = list(dropwhile(lambda file: not _fits(setup, file), reversed(named)))[::-1]
    # Once downloaded, a file that the server prefers to the baseline's would take its place.
    harmless = (file for file in fitting if choose([own.name, file.name], "", None, (MODEL,)) == own.name)
    largest = {bits_of(file.name): file for file in harmless}
    others = [file for bits, file in largest.items() if bits != bits_of(own.name) or own not in fitting]
    others.sort(key=lambda file: abs(math.log(file.size_bytes / own.size_bytes)))
    beside = [] if setup.settings.draft else model.hub.drafters_beside(own)
    drafters, notes = with_shapes([file for file in beside if str(file.path) != setup.baseline.drafter])
    idle = [file for file in drafters if knows_engine and not _can_draft(setup, file)]
    notes += [f"Left out, {file.name}: this engine or this space cannot use it." for file in idle]
    spare = expected_trials(setup.settings, setup.target.weights_mib) - 1
    drafters = _affordable([file for file in drafters if file not in idle], spare)
    others = _affordable(others, (spare - len(drafters)) // TRIALS_FOR_A_MODEL)
    models, unread = with_shapes(others)
    if rest := [file.quant for file in fitting if file not in (own, *others)]:
        notes.append(
            f"These quantisations fit too, and are not tried: {', '.join(rest)}. "
            f"To choose for yourself, repeat --model {own.repo}:QUANT, with {own.quant or 'the baseline'} first."
        )
    return HubChoices(sorted(models, key=lambda file: file.size_bytes), drafters, notes + unread)


def _affordable(files: list[HubFile], count: int) -> list[HubFile]:
    """One that is here already stays a choice, so that a short resumed run loses no row."""
    return [file for place, file in enumerate(files) if place < count or file.is_cached]


def _fits(setup: Setup, file: HubFile) -> bool:
    """Whole on the card, with the baseline's context, speculation and cache, as a plan shows it."""
    if file.size_bytes > MOST_OF_THE_CARD * setup.planned_limit_mib * 2**20 or not with_shapes([file])[0]:
        return False
    fit = replace(setup, target=file.shape).fit(setup.planned_limit_mib)
    point = {"shares": BALANCED} | ({} if setup.card.is_cpu else {"placement": "gpu"})
    config = fit.solve(point, {"context": min(setup.wanted_context(), setup.target.trained_context)})
    return fit.estimate(config).needed_mib <= fit.limit_mib


def _can_draft(setup: Setup, file: HubFile) -> bool:
    base = replace(setup.baseline, drafter=str(file.path), drafter_shape=file.shape)
    space = derive(setup.space_file, base, setup.target, file.shape, larger_than_card=False)
    return bool(with_drafter(space, base).active)
