"""What a study takes from the machine that it runs on."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from tuner.core.records import Card
from tuner.machine.gpu import Gpu

if TYPE_CHECKING:
    from tuner.measure.clock import Clock  # slow to import, and every command reads settings


class Machine(ABC):
    clock: "Clock"
    patience_s: float = 33  # for a card that a killed tuner still claims: a little longer than its lease

    @abstractmethod
    def select_gpu(self, wanted: str | None) -> Gpu: ...

    @abstractmethod
    def hold(self, card: Card) -> AbstractContextManager[object]:
        """Keep other tuners off the card."""
