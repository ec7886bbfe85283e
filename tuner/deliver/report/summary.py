"""What a study comes to: its verdict, the flags that change, the next command, and what the user should act on."""

import math
import re
import shlex
from collections.abc import Sequence

from tuner.core.records import Outcome
from tuner.core.text import many
from tuner.deliver.report import wording
from tuner.deliver.report.excerpts import HARMLESS
from tuner.deployments import Deployment
from tuner.describe.flag_values import restated
from tuner.setup.progress import label
from tuner.study.conclusion import OpenQuestion, Verdict
from tuner.study.result import Result, Row

FLAG_COLUMNS = ("Flag", "Yours", "New")
MAX_SUGGESTED_S = 7200  # a gain that is just at the threshold would take for ever to settle
# Notes are free text. One that asks for an action has a sentence, or a clause after a colon, in the imperative.
_IMPERATIVE = re.compile(
    r"(?:^|[.:;] )(?:add|allow|check|choose|close|free|give|install|leave out|lower|plug|raise|remove|rerun|run|set"
    r"|start|stop|update|upgrade|use) ",
    re.IGNORECASE,
)


def headline(result: Result) -> str:
    row, load = result.recommended, f"with {result.run.info.load}"
    if result.verdict == Verdict.UNFINISHED:
        return f"Unfinished after {many(len(result.trials), 'trial')}, {load}."
    if row is None:
        return f"Nothing fits {load}. {result.reason}".strip()
    if result.verdict == Verdict.KEEP_CURRENT:
        return f"{_why_keep(result, load)} {result.reason}".strip()
    gain = f"{wording.ratio(row.speedup)} your current config" if row.speedup else "the fastest config that passed"
    verdict = f"{result.reason} Recommended: {gain}, {load}.".strip()
    verdict = " ".join([verdict, *wording.choices(row)])
    if not wording.is_filled(row):
        tokens, proved = row.figures.context_tokens, row.proved_context_tokens
        verdict += f" Only {proved / tokens:.0%} of its context was proved: {proved:,} of {tokens:,} tokens."
    return verdict


def _why_keep(result: Result, load: str) -> str:
    others = [trial for trial in result.trials if trial.config.id != result.run.info.baseline_argv]
    failed = {trial.config for trial in others if trial.outcome not in HARMLESS}
    failed |= {launch.config for launch in result.failed_checks if launch.outcome not in HARMLESS}
    failed -= {result.recommended.config} if result.recommended else set()
    ran = {trial.config for trial in others if trial.outcome in (Outcome.OK, Outcome.BEATEN)} - failed
    failures = f"{many(len(failed), 'other config')} failed to run"
    if not ran:
        why = f": {failures}" if failed else ""
        return f"Keep your current config for now. No other could be compared with it {load}{why}."
    if question := result.open_question:
        return f"{_undecided(result, question, load)} Keep your current config for now." + f" {failures}." * bool(
            failed
        )
    if result.compared == 1:
        tried = "the one other that ran was not" if len(ran) == 1 else f"none of the {len(ran)} others that ran was"
        return f"Keep your current config: {tried} confirmed as faster, {load}." + f" {failures}." * bool(failed)
    if result.reason:  # one may be faster under the load, and was slower for a lone user
        return f"Keep your current config: no config was faster both alone and {load}." + f" {failures}." * bool(failed)
    traded = any(one.speedup and one.speedup.low > 1 for one in result.front)
    rival = "no config" + (" that passed the checks" if result.ruled_out else " that ran" * bool(failed))
    models = "model, " * any("model" in one.config.knobs for one in result.front)
    rival += f" with its {models}context and cache precision" * traded
    return f"Keep your current config: {rival} was faster beyond noise, {load}." + f" {failures}." * bool(failed)


def _undecided(result: Result, question: OpenQuestion, load: str) -> str:
    rival = label(result.undecided.config.knobs, result.own_knobs) if result.undecided else "another config"
    if not question.gain:
        return f"Undecided: the budget ended before {rival} was compared with yours, {load}."
    gain = wording.ratio(question.gain)
    found = f"Undecided: {rival} may be {gain} your current config, {load}, at the confidence that a claim needs."
    if result.run.info.replay or question.settling_s > MAX_SUGGESTED_S:
        return found
    return f"{found} About {many(math.ceil(question.settling_s / 60), 'more minute')} would settle it."


def gain_over_no_speculation(result: Result) -> str:
    """Empty where the headline has said it."""
    gain = result.gain_over_no_speculation
    if not gain or result.no_speculation == result.baseline:
        return ""
    return f"It runs at {wording.ratio(gain)} the speed of no speculation."


def rereading(result: Result) -> list[str]:
    """For the user's config and the pick, where either read a conversation's history again."""
    rows = {"Yours": result.baseline, "Recommended": result.recommended if result.verdict == Verdict.IMPROVED else None}
    said = {name: wording.rereading(row) for name, row in rows.items() if row}
    nothing = "no history was read again."
    return [f"{name}: {line or nothing}" for name, line in said.items() if any(said.values())]


def changed_flags(result: Result, row: Row) -> list[tuple[str, str, str]]:
    info = result.run.info
    old, new = (Deployment(argv=argv).flags for argv in (info.baseline_argv, row.config.argv))
    same = restated(old, new, {} if "build" in row.config.knobs else info.defaults)
    unset = {name: f"not set ({value})" for name, value in info.defaults.items() if not isinstance(value, bool)}
    return [
        (name, _flag_value(old.get(name, unset.get(name))), _flag_value(new.get(name)))
        for name in {**new, **old}
        if name not in same
    ]


def _flag_value(value: str | bool | None) -> str:
    return value if isinstance(value, str) else "set" if value else "not set"


def next_step(result: Result, options: Sequence[str] = ()) -> str:
    """`options` lead a command to the storage that the study is in."""
    if result.verdict == Verdict.UNFINISHED:
        return "run the same 'tuner optimize' again, which resumes the study."
    if (question := result.open_question) and not result.run.info.replay:
        minutes = math.ceil(min(max(question.settling_s, result.run.info.budget_s, 60), MAX_SUGGESTED_S) / 60)
        return f"run the same 'tuner optimize' with --budget {minutes}m, which adds to this evidence."
    return shlex.join([*_next_command(result), *options])


def _next_command(result: Result) -> list[str]:
    name, settings = result.study.name, result.run.info.settings
    if result.verdict != Verdict.IMPROVED:
        return ["tuner", "report", name, "--html", "report.html"]
    if not (source := settings.get("source")):
        return ["tuner", "export", "command", name]
    options = ["--select", settings["select"]] if settings.get("select") else []
    options += [word for file in settings.get("values", ()) for word in ("--values", file)]
    return ["tuner", "apply", source, name, *options]


def warnings(result: Result) -> list[str]:
    """Those that ask for an action."""
    found = [note for note in result.notes if note.startswith("Left out, ") or _IMPERATIVE.search(note)]
    found = [note for note in found if note.partition(". ")[2] not in result.reason or ". " not in note]
    confirmed = {None, *(row.config.knobs.get("model") for row in result.front)}
    if waiting := {row.config.knobs.get("model") for row in result.unconfirmed} - confirmed:
        names = ", ".join(sorted(map(str, waiting)))
        found.append(f"The speed of {names} is not confirmed, so only 'tuner report' lists it. Raise --budget.")
    proof = result.recommended.proof if result.recommended else None
    if proof and proof.unchecked and result.verdict == Verdict.IMPROVED:
        verify = shlex.join(["tuner", "verify", "--name", result.study.name])
        found = [note for note in found if note not in {one.message for one in proof.unchecked}]
        found.insert(0, f"For the recommended config, {wording.unchecked(proof.unchecked)} Run: {verify}")
    return [] if result.run.info.replay else found
