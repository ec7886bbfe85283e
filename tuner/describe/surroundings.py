"""What the server takes from around its command line: engines/shared/surroundings.yaml."""

from functools import cache

from tuner.core.documents import Document, load_document
from tuner.core.paths import shipped


class ServerSurroundings(Document):
    variables: tuple[str, ...]
    config_file: str
    ignored_key: str
    router_keys: frozenset[str]
    router_flags: str
    sidecars: dict[str, tuple[str, ...]]


@cache
def surroundings() -> ServerSurroundings:
    return load_document(shipped("engines") / "shared" / "surroundings.yaml", ServerSurroundings)
