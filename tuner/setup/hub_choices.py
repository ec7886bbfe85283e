"""What a hub repository without a quantisation stands for, beside the file that the server would take."""

from tuner.core.records import Card
from tuner.deployments import Deployment
from tuner.machine.hub import HubFile
from tuner.machine.hub_names import MODEL, bits_of, choose, parse_reference
from tuner.setup.assemble import START_WEIGHTS_SHARE
from tuner.setup.model_files import model_files
from tuner.setup.settings import Settings

SIZE_STEP = 1.15  # a file that is nearer in size than this is not worth its download
MAX_BITS = 8  # more gain nothing that can be measured


def beside_default(settings: Settings, deployment: Deployment, card: Card) -> tuple[list[HubFile], list[HubFile]]:
    """The largest quantisation that fits and the largest smaller one that does, and the drafters beside the model."""
    if not settings.model or settings.other_models or settings.preset or "--offline" in deployment.flags:
        return [], []
    model, drafter = model_files(settings, deployment)
    if not model.hub or parse_reference(model.text)[1]:
        return [], []
    files = [file for file in model.hub.files(model.text) if file.kind == MODEL]
    model, drafter = model_files(settings, deployment, on_hub=True)
    own = next((file for file in files if str(file.path) == model.path), None)
    if own is None or not model.hub:
        return [], []
    room_bytes = START_WEIGHTS_SHARE * (settings.vram_limit or card.total_mib) * 2**20
    fitting = [
        file
        for file in files
        if file.size_bytes < room_bytes and 0 < bits_of(file.name) <= MAX_BITS
        if choose([one.name for one in files], file.quant, None, (MODEL,)) == file.name
        if choose([own.name, file.name], "", None, (MODEL,)) == own.name  # else its download would change the baseline
    ]
    larger = [file for file in fitting if file.size_bytes > SIZE_STEP * own.size_bytes]
    smaller = [file for file in fitting if SIZE_STEP * file.size_bytes < own.size_bytes]
    drafters = [] if settings.draft else model.hub.drafters_beside(own)
    return [*smaller[-1:], *larger[-1:]], [file for file in drafters if not drafter or str(file.path) != drafter.path]
