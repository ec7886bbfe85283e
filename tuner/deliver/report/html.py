"""A study as one page that needs nothing else: no network, no library, and no script but for picking and copying."""

import base64
import hashlib
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import jinja2

from tuner.core.errors import BadInput
from tuner.core.text import inert, many
from tuner.core.units import duration
from tuner.deliver.export.exported import Exported, of_row
from tuner.deliver.export.formats import FORMATS, Format
from tuner.deliver.report import excerpts, summary, wording
from tuner.deliver.report.effects import effects, searched
from tuner.deliver.report.html_plots import draft_plot, front_plots, load_plot, nights_plot
from tuner.deliver.report.memory import GROUPS, OTHER, predicted_parts
from tuner.study.nightly import Night
from tuner.study.result import Result


@dataclass(frozen=True)
class ExportedFile:
    format: Format
    text: str = ""
    refusal: str = ""  # why the format cannot hold this config


@cache
def environment(*loaders: jinja2.BaseLoader) -> jinja2.Environment:
    """Other pages pass the loader of their own templates, which extend base.html."""
    pages = jinja2.Environment(
        loader=jinja2.ChoiceLoader([*loaders, jinja2.PackageLoader("tuner.deliver.report")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: inert(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "thousands": "{:,.0f}".format,
        "percent": "{:.0%}".format,
        "many": many,
        "data_url": _data_url,
        "shell": shlex.join,
        "shareable": excerpts.shareable,
        "duration": duration,
        "ratio": wording.ratio,
        "speed": wording.speed,
        "when": wording.when,
    }
    return pages


def render_page(result: Result, nights: Sequence[Night] = (), *, home: str = "") -> str:
    """`home` is the address of a page to link back to."""
    shown, search = wording.listed(result), searched(result)
    exports = [(one, of_row(result, one.row)) for one in (*shown, *wording.listed_unconfirmed(result))]
    parts = predicted_parts(result, [one.row for one in shown])
    limit_mib = result.run.info.limit_mib or result.run.card.total_mib
    largest_mib = max([*(sum(one.values()) for one in parts), *(one.row.figures.peak_memory_mib for one in shown), 1])
    script = environment().get_template("report.js").render()
    return (
        environment()
        .get_template("report.html")
        .render(
            result=result,
            wording=wording,
            summary=summary,
            home=home,
            shown=shown,
            exports=[
                (one, config.variables, [_file(config, format) for format in FORMATS.values()])
                for one, config in exports
            ],
            front_plots=front_plots(shown),
            load_plot=load_plot(shown),
            search=search,
            draft_plot=draft_plot(search),
            effects=effects(search.tried),
            parts=parts,
            part_names=[*GROUPS, OTHER],
            limit_mib=limit_mib,
            # On a host with memory to spare, bars drawn against all of it would be too short to read.
            scale_mib=max(largest_mib, limit_mib if limit_mib < 4 * largest_mib else 0),
            failures=excerpts.failures(result),
            nights=nights,
            nights_plot=nights_plot(nights),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )


def _file(config: Exported, format: Format) -> ExportedFile:
    try:
        return ExportedFile(format, format.render(config))
    except BadInput as error:
        return ExportedFile(format, refusal=str(error))


def _data_url(text: str) -> str:
    return f"data:application/octet-stream;base64,{base64.b64encode(text.encode(errors='surrogateescape')).decode()}"
