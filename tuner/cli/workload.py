"""`tuner workload`: list the built-in workloads, show one, or make one from real traffic."""

import json
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from tuner.cli.options import Json
from tuner.cli.output import print_json, say
from tuner.core.errors import BadInput
from tuner.core.files import write_files
from tuner.core.paths import at_home
from tuner.core.signals import on_signal
from tuner.core.text import inert

app = typer.Typer(help="List, show, import and record prompts to measure on.", no_args_is_help=True)

PREVIEW_TASKS = 20
PREVIEW_CHARACTERS = 80
SWITCH_S = 0.0005  # the longest that the thread which records may keep a token waiting; Python's default is 5 ms


@app.command("list")
def list_workloads(as_json: Json = False) -> None:
    """List the built-in workloads."""
    from tuner.describe.workloads import BUILT_IN

    if as_json:
        print_json({"workloads": [{"name": name, "description": text} for name, text in BUILT_IN.items()]})
        return
    for name, text in BUILT_IN.items():
        print(f"{name:<14}{text}")


@app.command()
def show(
    workload: Annotated[str, typer.Argument(help="A built-in workload, a file or a folder.")],
    as_json: Json = False,
) -> None:
    """Show a workload's lengths and its first prompts; with --json, every request."""
    from tuner.describe.workloads.catalogue import read_traffic
    from tuner.describe.workloads.entries import line_of
    from tuner.describe.workloads.lengths import length_profile
    from tuner.describe.workloads.repeats import text_of

    traffic = read_traffic(workload)
    tasks, load = list(traffic.tasks), traffic.load
    for note in traffic.notes:
        say(note)
    if as_json:
        print_json(
            {
                "requests": [line_of(request) for task in tasks for request in task],
                "sessions": sum(len(task) > 1 for task in tasks),
                "load": load and {"concurrency": load.concurrency, "request_rate": load.request_rate},
            }
        )
        return
    print(*length_profile(tasks, load), "", sep="\n")
    for number, task in enumerate(tasks[:PREVIEW_TASKS], 1):
        asked = next((message for message in task[0].messages if message["role"] == "user"), task[0].messages[0])
        preview = " ".join(inert(text_of(asked)).split())[:PREVIEW_CHARACTERS]
        print(f"{number:>3}  {task[0].kind:<13}{preview}")
    if len(tasks) > PREVIEW_TASKS:
        print(f"     and {len(tasks) - PREVIEW_TASKS:,} more; --json prints them all")


@app.command("import")
def import_workload(
    source: Annotated[str, typer.Argument(help="A request log, a batch file, saved chats or a folder of text.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write here, not to standard output.")] = None,
) -> None:
    """Turn real traffic into a JSON Lines workload, without its headers and keys, and report its lengths."""
    from tuner.describe.workloads.catalogue import read_traffic
    from tuner.describe.workloads.entries import line_of
    from tuner.describe.workloads.lengths import length_profile

    path = output and at_home(output)
    if path and path.resolve() == at_home(source).resolve():
        raise BadInput(f"{path} is the file being imported.", "Give another name with -o.")
    traffic = read_traffic(source)
    lines = [line_of(entry.request, entry.duration_s) for entry in traffic.entries if entry.request]
    lines = lines or [line_of(request) for task in traffic.tasks for request in task]
    text = "".join(json.dumps(line, ensure_ascii=path is None) + "\n" for line in lines)
    if path:
        write_files({path: text}, private=True)
        say(f"Wrote {path}. Use it with --workload.")
    else:
        print(text, end="")
    for line in (*traffic.notes, *length_profile(traffic.tasks, traffic.load)):
        say(line)


@app.command()
def record(
    upstream: Annotated[str, typer.Option(help="The address of your server, such as http://127.0.0.1:8080.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The workload to write, as a new file.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="The proxy's port on loopback; 0 for any.")] = 8081,
) -> None:
    """Pass your clients' traffic on to your server, and save it as a workload. Ctrl-C ends it."""
    from tuner.describe.workloads.proxy import LOOPBACK, Proxy, listen, upstream_url
    from tuner.describe.workloads.recorder import TrafficLog

    url, path = upstream_url(upstream, port), at_home(output)
    sys.setswitchinterval(SWITCH_S)
    with listen(port) as listener:
        recorder = TrafficLog(path, say)
        proxy = Proxy(url, recorder.add)
        for number in (signal.SIGINT, signal.SIGTERM):  # how a recording ends, and so no failure
            on_signal(number, proxy.stop)
        say(f"Point your client at http://{LOOPBACK}:{listener.getsockname()[1]} in place of {url}. Ctrl-C ends it.")
        proxy.serve(listener)
    say(f"Requests recorded in {path}: {recorder.recorded:,}. Passed on but not recorded: {recorder.skipped:,}.")
