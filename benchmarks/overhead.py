"""What the tuner itself costs in a study, beside what the server costs, and how quickly it starts.

    python -m benchmarks.overhead optimize --command "llama-server -m model.gguf" --budget 5m

The tuner's own time is all of the wall time in which no server was loading, answering or shutting down.
"""

import resource
import statistics
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from tuner.cli.main import main
from tuner.machine.launchers.process_group import ProcessGroup
from tuner.measure.replay import sample_costs
from tuner.store.store import Store

STARTS = 20


def start_s(*arguments: str) -> float:
    def once() -> float:
        started = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(STARTS))


def count_time_in(owner: type, name: str, spent: list[float]) -> None:
    method = getattr(owner, name)

    def timed(*arguments: object, **options: object) -> object:
        started = time.perf_counter()
        try:
            return method(*arguments, **options)
        finally:
            spent.append(time.perf_counter() - started)

    setattr(owner, name, timed)


def run() -> None:
    born = psutil.Process().create_time()
    stopping: list[float] = []
    count_time_in(ProcessGroup, "end", stopping)
    with suppress(SystemExit):
        main()
    wall_s, usage = time.time() - born, resource.getrusage(resource.RUSAGE_SELF)

    store = Store()
    study = store.study()
    run_id = store.runs(study)[-1].id
    tried = [trial.launch for trial in store.trials(study) if trial.launch and trial.run_id == run_id]
    launches = [*tried, *store.launches(run_id)]
    loading_s = sum(launch.load_s or launch.total_s for launch in launches)
    answering_s = sum(seconds for launch in launches for _, seconds in sample_costs(launch))
    own_s = wall_s - loading_s - answering_s - sum(stopping)
    print(f"\nStudy: {wall_s:.1f} s and {len(launches)} launches")
    print(f"Server: {loading_s:.1f} s loading, {answering_s:.1f} s answering, {sum(stopping):.1f} s shutting down")
    print(f"Tuner: {own_s:.1f} s, {own_s / wall_s:.1%} of the study; peak memory {usage.ru_maxrss * 1024 / 1e6:.0f} MB")
    print(f"tuner --help: {start_s('-m', 'tuner', '--help'):.3f} s; bare Python: {start_s('-c', 'pass'):.3f} s")


if __name__ == "__main__":
    run()
