"""Sets flags in a deployment by trying edits on a copy and reading it again.

An edit is kept only if it moves one flag to where it should be and disturbs nothing else: no other flag, no other
server or program, not the image. So the result is proved by the way it is found.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, islice

from tuner.core.errors import BadInput
from tuner.deployments.candidates import Candidates, Edit
from tuner.deployments.deployment import ADDS_UP, Deployment, Flags, in_effect
from tuner.deployments.files import Files, lines
from tuner.deployments.mentions import page
from tuner.deployments.source import Source
from tuner.describe.flags import Flag, FlagTable, Option, known_flags

MAX_TRIES = 80  # for one step; each may be a run of `helm template`


@dataclass(frozen=True)
class Draft:
    """A deployment with some edits, and how it reads with them."""

    source: Source
    files: Files
    servers: Mapping[str, Deployment]

    @property
    def server(self) -> Deployment:
        return self.servers[self.source.server.name]

    @property
    def candidates(self) -> Candidates:
        pages = [page(path, self.files.text(path)) for path in list(self.files.saved) if path.name != "Chart.yaml"]
        return Candidates(pages, self.server.name, self.server.flags)

    def uses(self, name: str) -> int:
        return sum(flag.name == name for flag in known_flags().split(self.server.argv))

    def trying(self, edits: Iterator[Edit]) -> Iterator[tuple[Edit, "Draft"]]:
        """Each edit that leaves a readable deployment with the same servers in it."""
        for edit in islice(edits, MAX_TRIES):
            files = self.files.with_text(edit.path, edit.text)
            try:
                draft = Draft(self.source, files, self.source.read(files))
                if draft.servers.keys() != self.servers.keys():
                    continue
                known_flags().split(draft.server.argv)
            except BadInput:
                continue
            yield edit, draft


def set_flags(source: Source, flags: Sequence[Flag], table: FlagTable) -> Draft:
    """Come as near as edits can to exactly these flags. `table` says which variables the engine reads."""
    draft = Draft(source, source.files, source.servers)
    wanted = in_effect(flags)
    gone = [name for name in draft.server.flags if name not in wanted]
    opposed = [name for name in gone if (option := known_flags().find(name)) and option.opposite in wanted]
    # Additions come before removals, which may take away the only neighbour that shows where flags go.
    for name in (*opposed, *wanted, *gone):
        flag = next((flag for flag in reversed(flags) if flag.name == name and name in wanted), None)
        if flag and name in ADDS_UP:
            flag = replace(flag, values=(str(wanted[name]),))
        while draft.server.flags.get(name) != wanted.get(name) and (better := _step(draft, name, flag, wanted, table)):
            draft = better
    return draft


def _step(draft: Draft, name: str, flag: Flag | None, wanted: Flags, table: FlagTable) -> Draft | None:
    candidates, now, value, uses = draft.candidates, draft.server.flags.get(name), wanted.get(name), draft.uses(name)

    def first(edits: Iterator[Edit], works: Callable[[Draft], bool]) -> Draft | None:
        return next((new for _, new in draft.trying(edits) if works(new) and _harmless(draft, new, name, wanted)), None)

    # One occurrence may hide another, and those that add up have to go before the last can be set.
    if flag is None or (now and True in (now, value)) or (name in ADDS_UP and uses > 1):
        fewer = _with_fewer(draft, name, wanted, uses)
        if fewer or flag is None:
            return fewer
    ways = [candidates.to_add(flag, _variable_for(flag, table))]
    if isinstance(now, str) and isinstance(value, str):
        in_place = chain(candidates.to_change(name, value), candidates.to_overwrite(name, value, templated=False))
        ways = [in_place, *ways, candidates.to_overwrite(name, value, templated=True)]
    return next(filter(None, (first(way, lambda new: new.server.flags.get(name) == value) for way in ways)), None)


def _with_fewer(draft: Draft, name: str, wanted: Flags, uses: int, *, look_ahead: bool = True) -> Draft | None:
    """A variable that is set in two places goes only when both do."""
    halfway = []
    for _, new in draft.trying(draft.candidates.to_remove(name)):
        if _harmless(draft, new, name, wanted):
            if new.uses(name) < uses:
                return new
            halfway.append(new)
    finished = (_with_fewer(new, name, wanted, uses, look_ahead=False) for new in halfway if look_ahead)
    return next(filter(None, finished), None)


def _harmless(before: Draft, after: Draft, name: str, wanted: Flags) -> bool:
    old, new = before.server, after.server
    old_flags, new_flags = old.flags, new.flags
    others = (old_flags.keys() | new_flags.keys()) - {name}
    return (
        all(new_flags.get(other) in (old_flags.get(other), wanted.get(other)) for other in others)
        and all(server.argv == after.servers[key].argv for key, server in before.servers.items() if server is not old)
        and all(_surroundings(server) == _surroundings(after.servers[key]) for key, server in before.servers.items())
        and len(after.files.bystanders) == len(before.files.bystanders)
        and before.source.bystanders <= Counter(after.files.bystanders)
        and not _is_read_elsewhere(before, after)
        and set(new.undecided) <= {why for why in old.undecided if not why.startswith(f"{name} ")}  # in any branch
        and set(new.unresolved) <= set(old.unresolved)
        and set(new.notes) <= set(old.notes)
    )


def _surroundings(server: Deployment) -> object:
    return server.program, server.image, server.mounts, server.env.keys()


def _is_read_elsewhere(before: Draft, after: Draft) -> bool:
    """Whether the edit is in a file of variables that a neighbouring script, unit or Compose file draws on too."""
    source = before.source.path
    if not source or before.source.chart or not source.is_file():
        return False
    for path in after.files.edits.keys() - {source}:
        changed = set(lines(before.files.text(path))) ^ set(lines(after.files.text(path)))
        names = set(re.findall(r"(\w+) ?=", "".join(changed)))
        for text in before.source.neighbours if names else ():
            includes = path.name in text or (path.name == ".env" and "services:" in text)
            if includes and any(name.startswith("LLAMA_ARG_") or re.search(rf"[$%{{]{name}\b", text) for name in names):
                return True
    return False


def _variable_for(flag: Flag, table: FlagTable) -> Option | None:
    """The server passes over a variable that it does not know, so one that builds disagree on is never written."""
    own = table.find(flag.spelling)
    spellings = set(own.spellings) | {own.opposite} if own else set()
    options = {option.env: option for option in table.options if option.env and spellings & set(option.spellings)}
    return next(iter(options.values())) if len(options) == 1 and "LLAMA_ARG_" in str(*options) else None


def origins(source: Source) -> dict[str, Edit]:
    """Where each flag comes from: the first place at which an edit would change it."""
    draft = Draft(source, source.files, source.servers)
    candidates = draft.candidates

    def origin(name: str) -> Edit | None:
        value, edits = candidates.flags[name], candidates.to_remove(name)
        if isinstance(value, str):
            probe = str(int(value) + 1) if value.isdecimal() else f"{value}x"
            overwrites = (candidates.to_overwrite(name, probe, templated=templated) for templated in (False, True))
            edits = chain(candidates.to_change(name, probe), *overwrites, edits)
        return next((edit for edit, new in draft.trying(edits) if new.server.flags.get(name) != value), None)

    with ThreadPoolExecutor(max_workers=4) as pool:  # most of the time goes to waiting for helm
        found = zip(candidates.flags, pool.map(origin, candidates.flags), strict=True)
    return {name: edit for name, edit in found if edit}
