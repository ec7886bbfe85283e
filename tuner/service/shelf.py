"""The stored studies' results. An open page asks every few seconds, so each is derived again only when it changes."""

from dataclasses import dataclass
from pathlib import PurePath

from tuner.service.cards import cards_named
from tuner.store.store import Store
from tuner.study.result import OPTIMIZE, Result, load_result


@dataclass(frozen=True)
class Entry:
    latest: Result
    concluded: Result | None  # the last verdict, which stands while the study runs again


class Shelf:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._entries: dict[object, Entry] = {}

    def entries(self) -> list[Entry]:
        """In the order in which they last ran."""
        fresh: dict[object, Entry] = {}
        for study in self._store.studies(with_run=OPTIMIZE):
            runs = [run for run in self._store.runs(study) if run.kind == OPTIMIZE]
            version = (study.id, self._store.count_trials(study), *((run.id, run.ended_at) for run in runs))
            if not (entry := self._entries.get(version)):
                latest = load_result(self._store, study, runs[-1])
                last = next((run for run in reversed(runs) if run.conclusion), None)
                concluded = latest if last is runs[-1] else load_result(self._store, study, last) if last else None
                entry = Entry(latest, concluded)
            fresh[version] = entry
        self._entries = fresh
        return list(fresh.values())

    def best(self, gpu: str, model: str | None, workload: str | None) -> list[Result]:
        """The latest recommendation for each card, model and workload that fits the question."""
        results = [entry.concluded for entry in self.entries() if entry.concluded and entry.concluded.recommended]
        names = cards_named(gpu, (result.run.card for result in results))
        latest = {subject(result): result for result in sorted(results, key=lambda one: one.run.id)}
        return [
            result
            for (card, its_model, its_workload), result in latest.items()
            if card in names
            if model is None or model.casefold().removesuffix(".gguf") == its_model.casefold()
            if workload is None or workload in (its_workload, PurePath(its_workload).name, PurePath(its_workload).stem)
        ]


def subject(result: Result) -> tuple[str, str, str]:
    return result.run.card.name, result.run.info.model, result.run.info.workload
