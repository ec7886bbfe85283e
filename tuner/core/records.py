"""What is launched, what is asked and what comes back."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

Value = bool | int | float | str
Knobs = Mapping[str, Value]
ConfigKey = tuple[tuple[str, Value], ...]

CHOICES = ("model", "drafter", "build")
"""Knobs that name a file or a build. A config has one only where it is not the user's own."""


class Outcome(StrEnum):
    OK = "ok"  # it answered all its prompts
    BEATEN = "beaten"  # it was stopped early, for being far slower than your command
    OUT_OF_MEMORY = "out-of-memory"  # it ran out, could not fit, passed its limit, or left the host under 512 MiB
    CRASH = "crash"  # it died, or answered with an error
    HANG = "hang"  # it did not load, or a request got no token within `hang_timeout`
    OVERLOADED = "overloaded"  # requests came faster than it finishes them, or overflowed a shared context
    REJECTED_FLAG = "rejected-flag"  # the server refused a flag
    WRONG_MODEL = "wrong-model"  # the server could not read a model's file
    NOT_IN_EFFECT = "not-in-effect"  # it ran with other speculation, placement, slots, sizes or cache than asked
    BAD_OUTPUT = "bad-output"  # most replies were empty, garbage, looping, cached or mistimed
    INTERRUPTED = "interrupted"  # the run was stopped; a resumed study tries it again


class Failure(Exception):
    """A launch ended badly. This is a result about the config, and the study goes on."""

    def __init__(self, outcome: Outcome, message: str) -> None:
        super().__init__(message)
        self.outcome = outcome
        self.message = message


@dataclass(frozen=True)
class Finding:
    """A reason not to use a config."""

    kind: str
    message: str


@dataclass(frozen=True)
class Config:
    """All that one launch is. Two builds with the same flags are two configs."""

    argv: tuple[str, ...]  # the server's flags, without the program
    knobs: Knobs = field(compare=False)  # what they amount to, the engine's defaults included
    build: str = ""  # the engine's digest
    files: Mapping[str, str] = field(default_factory=dict, compare=False)  # in argv: model, drafter and projector
    devices: tuple[str, ...] = ()  # by the engine's names, such as CUDA0 or CPU

    @property
    def key(self) -> ConfigKey:
        """Equal for commands that differ only in spelling, order or defaults written out."""
        return tuple(sorted(self.knobs.items()))

    @property
    def id(self) -> tuple[str, ...]:
        """What a conclusion knows it by: its flags, after the name of its build where that is not the user's own."""
        return (str(self.knobs["build"]), *self.argv) if "build" in self.knobs else self.argv


def choice_of(knobs: Knobs) -> ConfigKey:
    """Empty for the user's own files and build."""
    return tuple((knob, knobs[knob]) for knob in CHOICES if knob in knobs)


def lone_device(is_cpu: bool) -> str:
    """The engine's name for the only device that it is shown."""
    return "CPU" if is_cpu else "CUDA0"


@dataclass(frozen=True)
class Load:
    """How requests arrive: from users who each wait for their last reply, or at a rate whatever the server does."""

    concurrency: int | None = 1
    request_rate: float | None = None  # a second, in place of `concurrency`
    logged: bool = False  # requests come at their own `arrival_s`, and `request_rate` is the log's mean
    varies: bool = field(default=False, compare=False)  # through the day, since it was read off -np or a log

    @classmethod
    def poisson(cls, request_rate: float) -> "Load":
        return cls(None, request_rate)

    @classmethod
    def of_log(cls, request_rate: float) -> "Load":
        return cls(None, request_rate, logged=True, varies=True)

    def __str__(self) -> str:
        if self.concurrency:
            return f"{self.concurrency} user{'s' * (self.concurrency > 1)}"
        rate = f"{self.request_rate:.3g} requests a second"
        return f"the log's arrival times ({rate})" if self.logged else rate


ONE_USER = Load()


@dataclass(frozen=True)
class Request:
    """One chat completion."""

    id: str  # the same for the same prompt, in every launch of a study
    kind: str
    messages: tuple[Mapping[str, Any], ...]
    max_tokens: int
    fields: Mapping[str, Any] = field(default_factory=dict)  # tools, response_format, sampling: passed through
    continues: bool = False  # extends the request before it, so the server should reuse that prefix
    timed: bool = True  # false where a request only warms up or loads a session's history
    seed: int | None = None
    arrival_s: float | None = None  # since the start of the log that it came from
    reply: str = ""  # what was answered in that log


Task = tuple[Request, ...]
"""Requests that are sent together and in order: one prompt, or the turns of a session."""


@dataclass(frozen=True)
class PinnedText:
    """A reply for the server to write token for token."""

    request_id: str
    kind: str
    prompt_ids: tuple[int, ...]
    output_ids: tuple[int, ...]  # without the end token


@dataclass(frozen=True)
class Round:
    """One draft and its check, read off the running counters in the stream."""

    drafted: int
    accepted: int
    ms: float


@dataclass(frozen=True, slots=True)
class Reply:
    """A finished reply's raw figures. Reasoning and tool calls count as output."""

    prompt_tokens: int  # processed; those taken from the cache are not among them
    cached_tokens: int
    prompt_ms: float
    output_tokens: int
    decode_ms: float
    drafted: int
    accepted: int
    first_token_s: float  # this and wall_s are by the client's clock
    wall_s: float
    text: str = ""
    finish_reason: str = ""
    energy_j: float | None = None
    memory_mib: float = 0.0  # held by the server when the reply ended
    disturbance: str = ""  # throttling, a changed power limit or another process, while this was measured
    chunk_ms: tuple[float, ...] = ()
    rounds: tuple[Round, ...] = ()
    prompt_ids: tuple[int, ...] = ()
    output_ids: tuple[int, ...] = ()  # a completion's are those written; a chat's are those of its text

    @property
    def decoded_tokens(self) -> int:
        """The server's decode clock starts after the first token."""
        return max(self.output_tokens - 1, 0)

    @property
    def service_s(self) -> float:
        """How long it held a slot."""
        return (self.prompt_ms + self.decode_ms) / 1000


@dataclass(frozen=True)
class Device:
    name: str  # the engine's, such as Vulkan0
    description: str = ""
    total_mib: float = 0
    uuid: str | None = None  # where NVML knows it
    is_metered: bool = True

    @property
    def backend(self) -> str:
        return self.name.rstrip("0123456789")

    @property
    def host_card(self) -> int | None:
        """For one of the virtual devices that GGML_CUDA_DEVICES makes, the place of its card among CUDA's."""
        found = re.search(r" \(dev p(\d+)/v\d+\)$", self.description)
        return int(found[1]) if found else None


@dataclass(frozen=True)
class Card:
    """The devices that produced a result, as one. For `--gpu cpu` it is the processor, with the host's memory."""

    name: str
    total_mib: float
    uuid: str | None = None  # of the NVIDIA cards that the engine is shown, with commas
    driver: str | None = None
    power_limit_w: float | None = None
    is_cpu: bool = False
    devices: tuple[Device, ...] = ()  # unless it is the processor or a lone CUDA card

    def __post_init__(self) -> None:
        stored: Any = self.devices  # as JSON has them
        object.__setattr__(self, "devices", tuple(Device(**one) if isinstance(one, dict) else one for one in stored))

    @property
    def members(self) -> tuple[Device, ...]:
        return self.devices or (Device(lone_device(self.is_cpu), self.name, self.total_mib, self.uuid),)

    @property
    def backends(self) -> set[str]:
        return {device.backend for device in self.members}

    @property
    def unmetered(self) -> list[str]:
        """The devices whose memory is known only from the engine's own report."""
        return [device.name for device in self.devices if not device.is_metered]

    @property
    def uuids(self) -> list[str]:
        return self.uuid.split(",") if self.uuid else list(dict.fromkeys(one.uuid for one in self.devices if one.uuid))

    @property
    def is_attached(self) -> bool:
        """Unlike one that is planned for from its profile."""
        return bool(self.is_cpu or self.uuids or self.unmetered)

    @property
    def address(self) -> str | None:
        """What --gpu takes to choose it again."""
        return "cpu" if self.is_cpu else self.uuid or ",".join(device.name for device in self.devices) or None
