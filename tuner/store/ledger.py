"""Who runs which trial of a shared study, and who confirms it.

A trial is claimed before its launch, and the claim goes in the transaction that stores it. So a claim without a holder
is exactly a trial that was begun and not stored: it keeps its place among --trials until someone runs it again.
"""

import hashlib
import json
from enum import Enum, auto

from tuner.core.history import Study, Trial
from tuner.core.records import Config, Outcome
from tuner.store.member import Claim, Member
from tuner.store.rows import config_columns, config_of, count_trials, insert_trial

CONFIRMATION = "confirmation"


class Answer(Enum):
    GRANTED = auto()
    TAKEN = auto()
    FULL = auto()
    BEHIND = auto()  # the asker has not read every stored trial


class Ledger:
    def __init__(self, member: Member, study: Study, build: str) -> None:
        self.member = member
        self._study = study
        self._trials = f"trials/{study.id}/{build}"
        self._roles = f"roles/{study.id}"
        self._crew = f"crew/{study.id}"

    def crew(self) -> list[Claim]:
        """The living members of the study, the earliest first, each with the terms that it joined on."""
        with self.member.turn() as connection:
            found = self.member.claims(connection, self._crew).values()
        return sorted((claim for claim in found if claim.worker), key=lambda claim: -claim.age_s)

    def join(self, terms: object) -> None:
        with self.member.turn() as connection:
            for gone in self.member.claims(connection, self._crew).values():
                if gone.worker is None:
                    self.member.take(connection, self._crew, gone.key)
                    self.member.release(connection, self._crew, gone.key)
            self.member.take(connection, self._crew, self.member.name, study_id=self._study.id, subject=terms)

    def open_trials(self) -> list[tuple[Config, Claim]]:
        with self.member.turn() as connection:
            found = self.member.claims(connection, self._trials).values()
        return [(config_of(claim.subject), claim) for claim in found]

    def claim_trial(self, config: Config, *, seen: int, room: int | None) -> Answer:
        """`seen` is how many stored trials the asker has read, and `room` how many more the study wants."""
        with self.member.turn() as connection:
            if count_trials(connection, self._study.id) != seen:
                return Answer.BEHIND
            begun = self.member.claims(connection, self._trials)
            confirmation = self.member.claims(connection, self._roles).get(CONFIRMATION)
            is_full = (room is not None and len(begun) >= room) or (confirmation and confirmation.worker)
            if is_full and _key(config) not in begun:
                return Answer.FULL
            subject = config_columns(config)
            is_mine = self.member.take(connection, self._trials, _key(config), study_id=self._study.id, subject=subject)
            return Answer.GRANTED if is_mine else Answer.TAKEN

    def add_trial(self, run_id: int, trial: Trial) -> None:
        """A member that was given up for dead gets no turn, so it cannot store what another has run again."""
        with self.member.turn() as connection:
            insert_trial(connection, trial, run_id)
            if trial.outcome != Outcome.INTERRUPTED:
                self.member.release(connection, self._trials, _key(trial.config))

    def drop_trial(self, config: Config) -> None:
        with self.member.turn() as connection:
            self.member.take(connection, self._trials, _key(config))
            self.member.release(connection, self._trials, _key(config))

    def confirmation(self) -> Claim | None:
        with self.member.turn() as connection:
            return self.member.claims(connection, self._roles).get(CONFIRMATION)

    def claim_confirmation(self, *, seen: int) -> Answer:
        with self.member.turn() as connection:
            if count_trials(connection, self._study.id) != seen or self.member.claims(connection, self._trials):
                return Answer.BEHIND
            is_mine = self.member.take(connection, self._roles, CONFIRMATION, study_id=self._study.id)
            return Answer.GRANTED if is_mine else Answer.TAKEN

    def release_confirmation(self) -> None:
        with self.member.turn() as connection:
            self.member.release(connection, self._roles, CONFIRMATION)


def _key(config: Config) -> str:
    return hashlib.sha256(json.dumps(sorted(config.knobs.items())).encode()).hexdigest()
