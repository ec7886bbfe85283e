"""A schedule for `tuner nightly`: systemd units, or a Kubernetes CronJob."""

import base64
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tuner.core.errors import BadInput
from tuner.core.files import read_text
from tuner.core.paths import at_home
from tuner.deliver.export.quoted_yaml import quoted_yaml
from tuner.deployments.secrets import masked
from tuner.describe.workloads import BUILT_IN
from tuner.setup import engines
from tuner.study.subject import ServerUnderTest

NAME = "tuner-nightly"
FILES_SECRET = f"{NAME}-files"
STUDIES_FOLDER, HOME_FOLDER = "/etc/tuner", "/var/lib/tuner"  # the image keeps the database, engines and models there
FILE_SETTINGS = ("source", "workload", "space")
MAX_SECRET_BYTES = 2**20
OVERRUN = 2  # of the budgets, for downloads and slow loads, before the schedule ends a night


def clock_time(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)", text.strip())
    if not found:
        raise BadInput(f"--at: '{text}' is not a time of day.", "Write it as 03:00.")
    return int(found[1]), int(found[2])


def systemd_units(
    command: Sequence[str], subjects: Sequence[ServerUnderTest], folder: Path, home: Path, at: str
) -> str:
    """A service and its timer, each under a line with its file's name."""
    hour, minute = clock_time(at)
    in_docker = [one for one in subjects if engines.launcher_kind(one.settings, one.deployment) == "docker"]
    images = dict.fromkeys(one.settings.image or one.deployment.image or "" for one in in_docker)
    lines = [
        f"# ~/.config/systemd/user/{NAME}.service",
        "[Unit]",
        "Description=Watch llama-server for regressions",
        "",
        "[Service]",
        "Type=oneshot",
        f"WorkingDirectory={str(folder).replace('%', '%%')}",
        f"Environment={_word(f'TUNER_HOME={home}')}",
        "# For TUNER_STORAGE, where its URL has a password.",
        "EnvironmentFile=-%h/.config/tuner/nightly.env",
        *(f"ExecStartPre=-{_command(['docker', 'pull', image])}" for image in images),
        f"ExecStart={_command(command)}",
        f"TimeoutStartSec={_deadline_s(subjects)}",
        "",
        f"# ~/.config/systemd/user/{NAME}.timer",
        f"# Start it with: systemctl --user enable --now {NAME}.timer",
        "[Unit]",
        "Description=Run tuner nightly",
        "",
        "[Timer]",
        f"OnCalendar=*-*-* {hour:02d}:{minute:02d}:00",
        "",
        "[Install]",
        "WantedBy=timers.target",
    ]
    return "\n".join(lines) + "\n"


def cronjob(subjects: Sequence[ServerUnderTest], flags: Sequence[str], image: str, at: str) -> str:
    """The pod sees none of this machine's files, so the studies go into a ConfigMap, and their files into a Secret."""
    hour, minute = clock_time(at)
    studies: dict[str, str] = {}
    files: dict[str, bytes] = {}
    arguments = [word for n, one in enumerate(subjects, 1) for word in _carried(one, f"study-{n}", studies, files)]
    if sum(map(len, files.values())) > MAX_SECRET_BYTES:
        raise BadInput("The studies' files are larger than a Secret's 1 MiB.", "Give a workload of fewer prompts.")
    kinds = {engines.launcher_kind(one.settings, one.deployment) for one in subjects}
    if "docker" in kinds:
        raise BadInput(
            "A pod cannot run the Docker launcher.", "Give your manifest with --from, or use --emit systemd."
        )
    on_gpu = any((one.settings.gpu or "").lower() != "cpu" for one in subjects) and "kubernetes" not in kinds
    cards = max(((one.settings.gpu or "").count(",") + 1 for one in subjects), default=1)
    storage = {"secretKeyRef": {"name": NAME, "key": "storage", "optional": True}}
    container = {
        "name": "tuner",
        "image": image,
        "command": ["tuner", "nightly"],
        "args": [word.replace("$", "$$") for word in (*arguments, *flags, "--yes")],
        "env": [{"name": "TUNER_STORAGE", "valueFrom": storage}],
        "volumeMounts": [{"name": "home", "mountPath": HOME_FOLDER}, {"name": "studies", "mountPath": STUDIES_FOLDER}],
        **({"resources": {"limits": {"nvidia.com/gpu": cards}}} if on_gpu else {}),
    }
    sources = [{"configMap": {"name": NAME}}, {"secret": {"name": FILES_SECRET}}]
    pod = {
        "restartPolicy": "Never",
        **({"serviceAccountName": "tuner"} if "kubernetes" in kinds else {}),
        "securityContext": {"fsGroup": 1000},
        "containers": [container],
        "volumes": [
            {"name": "home", "persistentVolumeClaim": {"claimName": NAME}},
            {"name": "studies", "projected": {"sources": sources}},
        ],
    }
    job = {"backoffLimit": 0, "activeDeadlineSeconds": _deadline_s(subjects), "template": {"spec": pod}}
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "50Gi"}}}
    cron = {"schedule": f"{minute} {hour} * * *", "concurrencyPolicy": "Forbid", "jobTemplate": {"spec": job}}
    objects = (
        _object("v1", "ConfigMap", data=studies),
        _object("v1", "Secret", FILES_SECRET, data={key: base64.b64encode(it).decode() for key, it in files.items()}),
        _object("v1", "PersistentVolumeClaim", spec=claim),
        _object("batch/v1", "CronJob", spec=cron),
    )
    return "---\n".join(map(quoted_yaml, objects))


def _carried(subject: ServerUnderTest, stem: str, studies: dict[str, str], files: dict[str, bytes]) -> list[str]:
    """Adds the subject's files, and returns the arguments that name it. A recommendation goes as its flags."""
    settings = subject.settings
    carried = {
        key: _carry(given, f"{stem}-{key}", files)
        for key in FILE_SETTINGS
        if (given := getattr(settings, key)) not in (None, *BUILT_IN) and at_home(given).exists()
    }
    if subject.study and settings.source:
        carried["from"] = carried.pop("source", settings.source)
        return ["--name", subject.study.name, *(word for key, path in carried.items() for word in (f"--{key}", path))]
    left_out = {"storage", "directory", "preset", "description"}
    written = settings.model_dump(mode="json", exclude_defaults=True, exclude=left_out) | carried
    studies[f"{stem}.yaml"] = masked(quoted_yaml(written), subject.deployment)
    return [f"{STUDIES_FOLDER}/{stem}.yaml"]


def _carry(given: str, stem: str, files: dict[str, bytes]) -> str:
    """Prompts go as they are, since a masked one would be another workload."""
    path = at_home(given)
    if not path.is_file() or (path.parent / "Chart.yaml").exists():
        raise BadInput(
            f"A CronJob cannot carry {given}.",
            "Give one file in its place, such as the output of 'helm template' or of 'tuner workload import'.",
        )
    text = read_text(path)
    files[stem + path.suffix] = (text if stem.endswith("workload") else masked(text)).encode()
    return f"{STUDIES_FOLDER}/{stem}{path.suffix}"


def _object(version: str, kind: str, name: str = NAME, **fields: Any) -> dict[str, Any]:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}


def _deadline_s(subjects: Sequence[ServerUnderTest]) -> int:
    return round(OVERRUN * sum(one.settings.budget for one in subjects)) + 1800


def _command(words: Sequence[str]) -> str:
    return " ".join(_word(masked(word).replace("$", "$$")) for word in words)


def _word(word: str) -> str:
    """systemd reads C escapes within double quotes, as JSON writes them, and expands % anywhere."""
    word = word.replace("%", "%%")
    return word if re.fullmatch(r"[\w@%+=:,./-]+", word) else json.dumps(word, ensure_ascii=False)
