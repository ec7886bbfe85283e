"""The server's INI files, which are the router's presets and config.ini, as its common/preset.cpp reads them."""

import re

from tuner.core.errors import BadInput
from tuner.describe.flags import FALSE_WORDS, TRUE_WORDS, Flag, FlagTable, Option
from tuner.describe.surroundings import surroundings

SHARED = "*"
UNNAMED = "default"  # of the keys above the first section

Section = dict[str, str]


def read_sections(text: str, source: object) -> dict[str, Section]:
    """The server's grammar, unlike configparser's, has no continued lines and lets a comment start anywhere."""
    section: Section = {}
    sections = {UNNAMED: section}
    for number, line in enumerate(text.splitlines(), 1):
        if header := re.match(r"\s*\[([^\]]+)\]", line):
            section = sections[header[1].strip()] = {}
        elif setting := re.match(r"\s*([A-Za-z_][\w.-]*)\s*=([^;#]*)", line):
            if setting[1] not in surroundings().router_keys:
                section[setting[1]] = setting[2].strip()
        elif not re.match(r"\s*(?:[;#]|$)", line):
            raise BadInput(f"{source}, line {number}: this is no preset line.", "Write 'key = value' or '[model]'.")
    return sections


def option_of(key: str, table: FlagTable) -> Option | None:
    """A key is a flag with or without its hyphens, or the flag's variable."""
    by_variable = (option for option in table.options if option.env in (key, key.replace("_ARG_NO_", "_ARG_")))
    return table.find(f"--{key}") or table.find(f"-{key}") or table.find(key) or next(by_variable, None)


def preset_flag(key: str, value: str, option: Option, table: FlagTable) -> Flag | None:
    """The router leaves a switch on unless it reads a word for off, and `no-x` off only on a word for on."""
    spelling = f"--{key}" if table.find(f"--{key}") else option.name
    if option.arity:
        return Flag(option.name, spelling, (value,))
    is_on = value in TRUE_WORDS if option.opposite and option.name.startswith("--no-") else value not in FALSE_WORDS
    if is_on != (key != option.env and "_ARG_NO_" in key):
        return Flag(option.name, spelling)
    return Flag(option.opposite, option.opposite) if option.opposite else None


def config_flags(text: str, source: object, table: FlagTable) -> list[Flag]:
    """Of a config.ini the server passes over other sections and keys that it lacks.

    There a switch is off unless it reads a word for on, and one with no opposite is on whatever it reads.
    """
    sections = read_sections(text, source)
    flags = []
    for key, value in (*sections.get(SHARED, {}).items(), *sections[UNNAMED].items()):
        if option := option_of(key, table):
            switch = "on" if value in TRUE_WORDS or not option.opposite else "off"
            flags.append(preset_flag(key, value if option.arity else switch, option, table))
    return list(filter(None, flags))
