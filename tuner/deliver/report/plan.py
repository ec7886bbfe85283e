"""A plan, in the terminal and as JSON."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from tuner.core.text import many
from tuner.core.units import duration
from tuner.deliver.report.document import traffic_document
from tuner.deliver.report.terminal import RESULT_WIDTH, print_lines, print_table, print_wrapped
from tuner.deliver.report.wording import by_device
from tuner.study.plan import Footprint, Plan, Quantisation


def plan_document(plan: Plan) -> dict[str, Any]:
    setup = plan.setup
    return {
        "study": setup.name,
        "gpu": {"name": setup.card.name, "total_mib": setup.card.total_mib, "attached": plan.attached},
        "engine": {"dialect": setup.baseline.engine.dialect.name, "probed": setup.baseline.engine.probed},
        "load": traffic_document(setup.load),
        "baseline_argv": setup.baseline.command.argv,
        "space": dict(plan.space.values),
        "limit_mib": plan.limit_mib,
        "context_tokens": plan.context_tokens,
        "predicted": [asdict(footprint) for footprint in plan.footprints],
        "quantisations": [_quantisation_document(one) for one in plan.quantisations],
        "expected_trials": plan.trials,
        "expected_seconds": round(plan.seconds),
        "notes": [*setup.notes, *plan.space.notes],
    }


def _quantisation_document(quantisation: Quantisation) -> dict[str, Any]:
    document = asdict(quantisation)
    footprint: dict[str, Any] = document.pop("footprint")
    return document | footprint


def print_plan(plan: Plan) -> None:
    setup, engine = plan.setup, plan.setup.baseline.engine
    where = "" if plan.attached else " (from its profile; it is not in this machine)"
    subject = f"{setup.model_name}, {setup.workload.name} workload, with {setup.load}"
    print_wrapped(f"Plan: {subject}, on {setup.card.name}{where}", style="bold")
    if setup.target.fingerprint:  # the name depends on it, and a preset's shape has none
        print_lines(f"Study: {setup.name}")
    print_lines(
        f"Engine: {engine.dialect.name}, {'read from its --help' if engine.probed else 'assumed; it was not run'}.",
        f"Baseline: {shlex.join(setup.baseline.command.argv)}",
    )
    print_wrapped(*setup.notes, "", f"Search space, {many(plan.space.size, 'config')}:")
    values = ((knob, ", ".join(map(str, found))) for knob, found in plan.space.values.items())
    print_table(("Setting", "Values"), values, RESULT_WIDTH)
    shares = " and the shares that fill the devices alike" * (len(setup.card.devices) > 1)
    print_wrapped(*plan.space.notes, "", f"Predicted memory, with {plan.limit_mib:,.0f} MiB available{shares}:")
    memory_columns = (f"MiB at {plan.context_tokens:,} tokens", "Fits", "Largest context")
    print_table(
        ("Speculation", "KV cache", "Placement", *memory_columns),
        ((one.speculation, one.kv_type, one.placement, *_memory_cells(one)) for one in plan.footprints),
    )
    if plan.quantisations:
        whole = "" if setup.card.is_cpu else ", all layers on the GPU"
        print_lines("", f"The repository's quantisations, with the baseline's speculation and KV cache{whole}:")
        print_table(("Quantisation", "GB", *memory_columns), _quantisation_rows(plan.quantisations))
    print_lines(
        "", f"Expected: up to {many(plan.trials, 'trial')}, and about {duration(plan.seconds)} with confirmation."
    )


def _quantisation_rows(quantisations: Sequence[Quantisation]) -> Iterator[tuple[str, ...]]:
    is_ambiguous = len({one.name for one in quantisations}) < len(quantisations)
    for one in quantisations:
        mark = " (baseline)" if one.is_baseline else " (downloaded)" if one.is_downloaded else ""
        name = one.file if is_ambiguous else one.name
        yield name + mark, f"{one.size_bytes / 1e9:.2f}", *_memory_cells(one.footprint)


def _memory_cells(one: Footprint) -> tuple[str, str, str]:
    each = f" ({by_device(one.memory_by_device_mib)})" if one.memory_by_device_mib else ""
    return f"{one.memory_mib:,.0f}{each}", "yes" if one.fits else "no", f"{one.largest_context_tokens:,}"
