"""Options that several commands share. Each is named as the study file's key that it overrides."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import typer

from tuner.cli import completion
from tuner.core.errors import BadInput


def _text(
    help: str, *names: str, metavar: str = "TEXT", offers: Callable[[], list[str]] | None = None
) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(
        *names, help=help, metavar=metavar, show_default=False, autocompletion=offers
    )
    return option


StudyFile = Annotated[
    str | None,
    typer.Argument(
        help="A YAML file or a preset. By default ./tuner.yaml.", metavar="STUDY", autocompletion=completion.presets
    ),
]
Concurrency = Annotated[
    int | None,
    _text("Users who each wait for their last reply. By default the log's load, the command's -np, or 1.", metavar="N"),
]
RequestRate = Annotated[
    float | None, _text("Requests a second, at random times, in place of a number of users.", metavar="RATE")
]
LatencyLimits = Annotated[
    list[str] | None, _text("A limit on ttft, tpot or e2el, as 'ttft:p90<2s'; may be repeated.", metavar="LIMIT")
]
StoredName = Annotated[
    str | None,
    typer.Argument(
        help="A stored study. By default your latest.", metavar="NAME", autocompletion=completion.stored_names
    ),
]

Gpu = Annotated[
    str | None,
    _text(
        "A profile such as 5090m, a card's name, index or UUID, a device such as Vulkan0, a list of them, all, or cpu."
    ),
]
Workload = Annotated[
    str | None,
    _text("coding (the default), chat, json, long-context, or a JSON Lines file.", offers=completion.workloads),
]
Command = Annotated[str | None, _text("The command that you run today, in quotes. It is the baseline.", "--command")]
Source = Annotated[
    str | None, _text("Take that command from a deployment or container:NAME.", "--from", metavar="PATH")
]
Select = Annotated[str | None, _text("Which server, where the deployment holds several.")]
Values = Annotated[list[str] | None, _text("A values file that the chart needs to render.", "--values", metavar="FILE")]
Sets = Annotated[list[str] | None, _text("A value that the chart needs to render.", "--set", metavar="KEY=VALUE")]
Pause = Annotated[str | None, _text("Stop container:NAME or deployment/NAME while measuring, then start it again.")]
Model = Annotated[list[str] | None, _text("A GGUF path or a hub reference, user/repo:quant.", "--model")]
Draft = Annotated[list[str] | None, _text("The draft model: a GGUF path or a hub reference.", "--draft")]
Engine = Annotated[str | None, _text("A dialect from 'tuner engine list', or a conda-forge build such as 1.0.0.")]
Binary = Annotated[list[str] | None, _text("The llama-server to run, or a script that starts it.", metavar="PATH")]
Image = Annotated[list[str] | None, _text("The container image to run.")]
Launcher = Annotated[str | None, _text("process, docker or kubernetes.")]
Namespace = Annotated[str | None, _text("The Kubernetes namespace for trial pods.")]
Space = Annotated[str | None, _text("A shipped search space, or a file.", offers=completion.spaces)]
Sampler = Annotated[str | None, _text("guided (the default), tpe, nsga2, random or grid.")]
Budget = Annotated[str | None, _text("Time for everything, such as 30m. By default 15m.", metavar="TIME")]
Trials = Annotated[int | None, _text("Stop searching after this many trials, counted across resumes.", metavar="N")]
MinContext = Annotated[str | None, _text("The context needed, such as 128k. By default yours.", metavar="TOKENS")]
VramLimit = Annotated[str | None, _text("The most memory that a server may take, such as 22GiB.", metavar="SIZE")]
MaxQualityLoss = Annotated[
    float | None,
    _text("Allow a KV cache type whose KL divergence is this much above yours, such as 0.01.", metavar="NATS"),
]
ReplyTokens = Annotated[str | None, _text("The longest reply. By default it depends on the budget.", metavar="TOKENS")]
SessionTokens = Annotated[
    str | None,
    _text(
        "The history of agent sessions and long conversations. By default it depends on the budget.", metavar="TOKENS"
    ),
]
Name = Annotated[
    str | None, _text("The study's name. The same name resumes it.", "--name", offers=completion.stored_names)
]
Recommended = Annotated[
    str | None,
    _text(
        "Measure this stored study's recommendation. With a command, the name to store the result under.",
        "--name",
        offers=completion.stored_names,
    ),
]
Storage = Annotated[
    str | None,
    typer.Option(help="An SQLAlchemy URL. By default SQLite in TUNER_HOME.", metavar="URL", envvar="TUNER_STORAGE"),
]
Seed = Annotated[int | None, _text("Seeds the sampler and the replies.", metavar="N")]
Row = Annotated[int | None, _text("A row of the front, in place of the recommendation.", metavar="N")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Download what is missing without asking.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document; progress goes to standard error.")]

# Groups of settings, by their fields in Settings. An option added here reaches every command that takes its group.
DEPLOYMENT = {"command": Command, "source": Source, "select": Select, "values": Values, "sets": Sets}
MODELS = {"model": Model, "draft": Draft}
ENGINE = {"gpu": Gpu, "engine": Engine, "binary": Binary, "image": Image, "launcher": Launcher}
SERVER = {**DEPLOYMENT, **MODELS, **ENGINE, "namespace": Namespace, "pause": Pause}
LOAD = {"concurrency": Concurrency, "request_rate": RequestRate, "slo": LatencyLimits}
TRAFFIC = {"workload": Workload, **LOAD, "reply_tokens": ReplyTokens, "session_tokens": SessionTokens}
LIMITS = {"budget": Budget, "min_context": MinContext, "vram_limit": VramLimit}
MEASURING = {**SERVER, **TRAFFIC, **LIMITS, "seed": Seed}
SEARCH = {"space": Space, "sampler": Sampler, "trials": Trials, "max_quality_loss": MaxQualityLoss}


def only(option: str, given: list[str] | None) -> str | None:
    """Of an option that only a search may repeat."""
    if given and len(given) > 1:
        raise BadInput(f"--{option} is given {len(given)} times.", "Give one here. 'tuner optimize' compares several.")
    return given[0] if given else None


def with_settings(*groups: Mapping[str, Any], **more: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these options. It reads them from its context, through `tuner.cli.given`."""
    shared = {name: kind for group in (*groups, more) for name, kind in group.items()}

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        own = inspect.signature(command).parameters

        @functools.wraps(command)
        def run(**given: Any) -> None:
            command(**{name: given[name] for name in own})

        by_name = inspect.Parameter.KEYWORD_ONLY
        added = [inspect.Parameter(name, by_name, default=None, annotation=kind) for name, kind in shared.items()]
        run.__dict__["__signature__"] = inspect.Signature(
            [*added, *(one.replace(kind=by_name) for one in own.values())]
        )
        return run

    return decorate
