"""The stored studies' results. An open page asks every few seconds, so each is derived again only when it changes."""

from pathlib import PurePath

from fastapi import HTTPException

from tuner.deliver.export.fleet import without_demos
from tuner.service.cards import cards_named
from tuner.store.store import Store
from tuner.study.nightly import Night, nights
from tuner.study.result import OPTIMIZE, Result, load_result


class Results:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._cached: dict[object, Result] = {}

    def listed(self) -> list[Result]:
        """The latest last. A study's last verdict stands while it runs again."""
        fresh: dict[object, Result] = {}
        for study in self._store.studies(with_run=OPTIMIZE):
            runs = ((run.id, run.started_at, run.ended_at) for run in self._store.runs(study))
            version = (study.name, self._store.count_trials(study), *runs)
            fresh[version] = self._cached.get(version) or load_result(self._store, study)
        self._cached = fresh
        return list(fresh.values())

    def named(self, name: str) -> Result:
        if not (found := [result for result in self.listed() if result.study.name == name]):
            raise HTTPException(404, f"No study is named '{name}'. See /api/studies.")
        return found[0]

    def nights(self, result: Result) -> list[Night]:
        return nights(self._store, result.study)

    def best(self, study: str | None, gpu: str | None, model: str | None, workload: str | None) -> list[Result]:
        """The named study, or else the latest recommendation for each card, model, workload and load that fits."""
        if study is None:
            results = [result for result in without_demos(self.listed()) if result.recommended]
        else:
            results = [self.named(study)]
        latest = {(subject(result), result.run.info.load): result for result in results}
        names = cards_named(gpu, (result.run.card for result in latest.values())) if gpu is not None else None
        return [
            result
            for ((card, its_model, its_workload), _), result in latest.items()
            if names is None or card in names
            if model is None or model.casefold().removesuffix(".gguf") == its_model.casefold()
            if workload is None or workload in (its_workload, PurePath(its_workload).name, PurePath(its_workload).stem)
        ]


def subject(result: Result) -> tuple[str, str, str]:
    return result.run.card.name, result.run.info.model, result.run.info.workload
