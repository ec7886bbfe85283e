"""What a proxy in front of the server changes in every request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tuner.core.records import Task
from tuner.describe.workloads.workload import LazyTasks, Workload

# A measurement decides these itself.
MEASUREMENTS_OWN = frozenset(
    {"model", "messages", "stream", "stream_options", "cache_prompt", "id_slot", "n", "n_predict"}
    | {"max_tokens", "max_completion_tokens"}
)


@dataclass(frozen=True)
class RequestFilter:
    removed: tuple[str, ...] = ()
    fixed: Mapping[str, Any] = field(default_factory=dict)

    def on(self, workload: Workload) -> Workload:
        """The workload as it reaches the server."""

        def filtered(tasks: Sequence[Task]) -> Sequence[Task]:
            return LazyTasks(lambda index: self._task(tasks[index]), range(len(tasks)))

        return replace(
            workload,
            warmup=filtered(workload.warmup),
            search=filtered(workload.search),
            confirm=filtered(workload.confirm),
        )

    def _task(self, task: Task) -> Task:
        return tuple(replace(request, fields=self._fields(request.fields)) for request in task)

    def _fields(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """A key such as `chat_template_kwargs.enable_thinking` is a path."""
        edited = dict(fields)
        for key in (*self.removed, *self.fixed):
            *parents, last = key.split(".")
            node = edited
            for parent in parents:
                inner = node.get(parent)
                node[parent] = node = dict(inner) if isinstance(inner, Mapping) else {}
            node.pop(last, None)
            if key in self.fixed:
                node[last] = self.fixed[key]
        return edited
