"""Cards as callers name them. They may be on other machines, so an index means nothing here."""

import re
from collections.abc import Iterable
from contextlib import suppress

from tuner.core.documents import load_document
from tuner.core.errors import TunerError
from tuner.core.paths import shipped
from tuner.core.records import Card
from tuner.describe.command import Command
from tuner.describe.shape import ModelShape
from tuner.machine.profiles import find_profile, is_name_of, is_short_for, profile_of
from tuner.setup.devices import spans_cards
from tuner.setup.prepare import read_source
from tuner.setup.settings import Settings

NOMINAL_SHARE = 0.95  # the driver reports a little under a card's nominal memory


def cards_named(text: str, cards: Iterable[Card]) -> set[str]:
    """The full names of those that the text fits best."""
    known, profile = set(cards), find_profile(text)
    matches = (
        [card for card in known if card.name == text or (card.is_cpu and text.lower() == "cpu")]
        or [card for card in known if is_name_of(text, card.name, card.total_mib)]
        or [card for card in known if profile and profile_of(card) == profile]
        or [card for card in known if is_short_for(text, card)]
    )
    return {card.name for card in matches}


def is_meant_for(settings: Settings, card: Card) -> bool:
    """Whether a study that is queued for no particular card may run on this one."""
    if settings.gpu:
        if not _is_address(settings.gpu):
            return bool(cards_named(settings.gpu, [card]))
        return not card.is_cpu and len(card.members) > settings.gpu.count(",")
    with suppress(TunerError):  # a study that cannot be read is reported once the job is taken
        if settings.preset:
            sizes = [profile.total_mib for key in settings.preset.default_for if (profile := find_profile(key))]
            shape = load_document(shipped("studies") / "shapes" / f"{settings.preset.model_shape}.yaml", ModelShape)
            needed_mib = NOMINAL_SHARE * min(sizes) if sizes else 0 if shape.is_moe else shape.weights_mib
            return not card.is_cpu and card.total_mib >= needed_mib
        deployment = read_source(settings)
        flags = deployment.flags
        if spans_cards(Command.parse(deployment.argv), deployment) and not deployment.workload:
            return len(card.members) > 1
        if flags.get("--device") == "none":
            return card.is_cpu
        if "--device" in flags or flags.get("--n-gpu-layers", "0") != "0":
            return not card.is_cpu
    return True


def _is_address(gpu: str) -> bool:
    """An index, a UUID or an engine's own name for a device, or a list of devices: only their machine knows them."""
    return bool(re.fullmatch(r"all|\d{1,2}|gpu-[\da-f-]+|(cuda|vulkan|rocm|sycl|mtl|rpc)\d+|.*,.*", gpu, re.IGNORECASE))
