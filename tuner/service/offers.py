"""The studies that the operator lets callers queue. A request names one, and supplies nothing that is run."""

from collections.abc import Sequence
from dataclasses import dataclass

from tuner.core.errors import BadInput
from tuner.core.paths import at_home
from tuner.setup.settings import Settings, load_settings


@dataclass(frozen=True)
class OfferedStudy:
    name: str
    location: str  # a preset, or a file's absolute path
    settings: Settings


def load_offers(studies: Sequence[str]) -> dict[str, OfferedStudy]:
    offers: dict[str, OfferedStudy] = {}
    for study in studies:
        settings, path = load_settings(study), at_home(study)
        location = str(path.absolute()) if path.is_file() else study
        offer = OfferedStudy(settings.name or (path.stem if path.is_file() else study), location, settings)
        if (other := offers.setdefault(offer.name, offer)).location != location:
            raise BadInput(
                f"{other.location} and {location} would both be offered as '{offer.name}'.",
                "Rename one file, or give it a 'name'.",
            )
    return offers
