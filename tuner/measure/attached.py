"""A server that is already running, behind the same seam as a launched one. It is neither stopped nor changed."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import httpx

from tuner.core.errors import BadInput, CannotRun
from tuner.core.records import Card, Config, Failure
from tuner.measure.client import Client
from tuner.measure.clock import Clock
from tuner.measure.live_server import LiveServer
from tuner.measure.server import Server, Testbed, Unservable
from tuner.measure.transport import Disconnected
from tuner.measure.watchdog import Observer
from tuner.measure.wire import Props, ServerError, SlotState

KEY_VARIABLE = "LLAMA_API_KEY"  # as llama-server reads it
UNKNOWN = "unknown"


class AttachedTestbed(Testbed):
    limit_mib = 0.0

    def __init__(self, url: str, key: str | None, hang_s: float, clock: Clock) -> None:
        if key and not (key.isascii() and key.isprintable()):
            raise BadInput(f"{KEY_VARIABLE} holds characters that no key has.", "Set it to the server's --api-key.")
        self.url, self._key, self._hang_s, self._clock = server_root(url), key and key.strip(), hang_s, clock
        self.props = self._introduced()
        self.card = Card(f"the server at {self.url}", 0)
        self.identity = f"{self.url} ({self.props.build_info or UNKNOWN})"
        self.was_busy = False  # with requests of others, when a round began
        speculation = "none" if self._slots()[0].speculative is False else UNKNOWN
        knobs = {"speculation": speculation, "kv_type": UNKNOWN}
        self.config = Config((), knobs, self.props.build_info, {"model": self.props.model_path})

    def now(self) -> float:
        return self._clock.now()

    @contextmanager
    def launch(self, config: Config, log_path: Path) -> Iterator[Server]:
        with closing(self._client()) as client:
            server = LiveServer(client, Observer())
            self.was_busy |= any(slot.is_processing for slot in server.slots())
            yield server

    def _client(self) -> Client:
        return Client(self.url, self._key, self._hang_s, self._clock)

    def _slots(self) -> list[SlotState]:
        with closing(self._client()) as client:
            return LiveServer(client, Observer()).slots()

    def _introduced(self) -> Props:
        remedy = "Give the address of a llama-server that has loaded its model, such as http://localhost:8080."
        try:
            with closing(self._client()) as client:
                props = client.run(client.call("/props", Props))
        except Disconnected as error:
            raise CannotRun(f"Nothing answers at {self.url}: {error}.", remedy) from error
        except (ServerError, Failure, Unservable) as error:
            if getattr(error, "code", None) in (401, 403):
                cause = f"The server at {self.url} {'refuses the key' if self._key else 'wants a key'}."
                raise CannotRun(cause, f"Set {KEY_VARIABLE} to its --api-key.") from error
            raise CannotRun(
                f"{self.url}/props is not that of a ready server: {str(error).rstrip('.')}.", remedy
            ) from error
        if props.default_generation_settings.n_ctx < 1:
            raise CannotRun(
                f"{self.url} is a router, which has no model of its own.",
                "Give the port of one model's server: the router's /models lists it among the model's arguments.",
            )
        return props


def server_root(given: str) -> str:
    """From an address as clients are given it, with or without its scheme and /v1."""
    remedy = "Write it as http://localhost:8080."
    if "@" in given or "?" in given:
        raise BadInput("--url holds a login or a query.", f"{remedy} Give a key in {KEY_VARIABLE}.")
    try:
        url = httpx.URL(given.strip() if "://" in given else f"http://{given.strip()}")
    except (httpx.InvalidURL, UnicodeError) as error:
        raise BadInput(f"--url is not an address: {str(error).rstrip('.')}.", remedy) from error
    if url.scheme not in ("http", "https") or not url.host or not 0 < (80 if url.port is None else url.port) < 2**16:
        raise BadInput(f"--url is not an HTTP address: '{given}'.", remedy)
    return str(url.copy_with(fragment=None)).rstrip("/").removesuffix("/chat/completions").removesuffix("/v1")
