"""Limits on latency, as in `ttft:p90<2s`."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Annotated, Literal, cast

from pydantic import BeforeValidator, PlainSerializer

from tuner.core.history import Sample

Metric = Literal["ttft", "tpot", "e2el"]
_FORM = re.compile(r"(ttft|tpot|e2el):p(\d{1,3}(?:\.\d{1,3})?)(?:<=?|≤)(\d{1,9}(?:\.\d{1,6})?|\.\d{1,6})(ms|s)")


@dataclass(frozen=True)
class Slo:
    metric: Metric  # the time to the first token, for each later token, or from end to end
    percentile: float
    limit_s: float

    @classmethod
    def parse(cls, text: object) -> "Slo":
        found = _FORM.fullmatch("".join(unicodedata.normalize("NFKC", str(text)).lower().split()))
        if not found or not 0 < float(found[2]) <= 100 or not float(found[3]):
            raise ValueError(
                f"'{text}' is not a limit on ttft, tpot or e2el. "
                "Write it in quotes and with its unit, as 'ttft:p90<2s' or 'tpot:p50<40ms'."
            )
        return cls(cast(Metric, found[1]), float(found[2]), float(found[3]) / (1000 if found[4] == "ms" else 1))

    def __str__(self) -> str:
        limit, unit = (self.limit_s, "s") if self.limit_s >= 1 else (1000 * self.limit_s, "ms")
        return f"{self.metric}:p{self.percentile:g}<{f'{limit:f}'.rstrip('0').rstrip('.')}{unit}"

    def seconds(self, sample: Sample) -> float:
        return {"ttft": sample.ttft_s, "tpot": sample.tpot_s or 0.0, "e2el": sample.latency_s}[self.metric]


Slos = Annotated[
    tuple[Annotated[Slo, BeforeValidator(Slo.parse), PlainSerializer(str)], ...],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
]
"""A field that reads one or several as they are typed, and writes them so."""
