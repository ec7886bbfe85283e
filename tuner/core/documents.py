"""YAML files checked against a model, with errors that give the file, the line and the nearest valid key."""

import re
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.nodes import MappingNode, SequenceNode

from tuner.core.errors import BadInput, suggest
from tuner.core.files import read_text
from tuner.core.yaml_limits import MAX_YAML_MIB, Refusal, load_yaml


class Document(BaseModel):
    """A frozen record that refuses keys it does not know."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @field_validator("*", mode="before")
    @classmethod
    def _list_of_one(cls, given: Any, info: ValidationInfo) -> Any:
        wants_list = typing.get_origin(cls.model_fields[str(info.field_name)].annotation) is tuple
        return [given] if wants_list and isinstance(given, str) else given


class _AsWritten(SafeConstructor):
    """Leaves every value as text for the model to convert, so that a name such as 1.10 stays what it is."""

    def construct_document(self, node: Any) -> Any:
        return super().construct_document(node), node

    def text(self, node: Any) -> str:
        value = str(self.construct_scalar(node))
        if node.style == '"' and re.search(r"[\x00-\x08\x0b-\x1f]|\b[A-Za-z]:[\t\n]\w", value):
            raise Refusal(node, "a backslash within double quotes starts an escape", "Use single quotes for a path.")
        if not node.style and value.startswith(("\u201c", "\u2018")):
            raise Refusal(node, "YAML does not take curly quotes for quotes", "Type straight ones.")
        return value


for _tag in ("str", "int", "float", "bool", "timestamp", "value"):
    _AsWritten.add_constructor(f"tag:yaml.org,2002:{_tag}", _AsWritten.text)

D = TypeVar("D", bound=BaseModel)


def load_document(path: Path, model: type[D]) -> D:
    found = [one for one in load_yaml(read_text(path, MAX_YAML_MIB), path, _AsWritten) if one[0] is not None]
    (data, node), *more = found or [(None, None)]
    if more:
        raise BadInput(f"{path} holds several YAML documents.", "Keep one; a deployment is given with --from.")
    if not isinstance(data, dict):
        raise BadInput(f"{path} holds no settings.", f"Write 'key: value' lines; keys: {', '.join(_keys(model))}.")
    try:
        return model.model_validate(_without_blanks(data, model))
    except ValidationError as error:
        problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        place = problem["loc"]
        where = f"{path}, line {_line(node, place)}"
        if problem["type"] == "extra_forbidden":
            valid = _keys(_model_at(model, place[:-1]))
            raise BadInput(f"{where}: unknown key '{place[-1]}'.", suggest(str(place[-1]), valid)) from error
        message = problem["msg"].removeprefix("Value error, ").rstrip(".")
        subject = f"{'.'.join(map(str, place))}: " if place else ""
        raise BadInput(f"{where}: {subject}{message}.", "Correct that entry.") from error


def _without_blanks(data: dict[Any, Any], model: type[BaseModel]) -> dict[Any, Any]:
    """A key with nothing after it is as good as left out."""
    keys = _keys(model)
    return {key: value for key, value in data.items() if value is not None or key not in keys}


def _line(node: Any, place: Sequence[str | int]) -> int:
    line = 0
    for step in place:
        if isinstance(node, MappingNode):
            line, node = next(((k.start_mark.line, v) for k, v in node.value if k.value == step), (line, node))
        elif isinstance(node, SequenceNode) and isinstance(step, int) and step < len(node.value):
            node = node.value[step]
            line = node.start_mark.line
    return line + 1


def _keys(model: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def _model_at(model: type[BaseModel], place: Sequence[str | int]) -> type[BaseModel]:
    for step in place:
        if step in model.model_fields:
            model = _model_in(model.model_fields[str(step)].annotation) or model
    return model


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if not typing.get_args(annotation):
        return annotation if isinstance(annotation, type) and issubclass(annotation, BaseModel) else None
    return next(filter(None, map(_model_in, typing.get_args(annotation))), None)
