"""What is particular to Kubernetes, on a real cluster."""

import os
import sys
import time
from contextlib import closing

import httpx
import pytest
from ruamel.yaml import YAML

from tests.support.cluster import server_in
from tests.support.cluster_image import IMAGE_WITH_FLAGS
from tests.support.serving import call, eventually, is_healthy, wait_until_serving
from tuner.core import paths
from tuner.core.errors import BadInput, CannotRun
from tuner.core.history import build_of
from tuner.machine.kubernetes import KubernetesLauncher, orphans
from tuner.machine.kubernetes.cluster import Cluster, Patience
from tuner.machine.kubernetes.launcher import find_deployment
from tuner.machine.kubernetes.template import LAUNCH_LABEL, OLARES_GPU
from tuner.machine.launchers.base import Exit
from tuner.machine.launchers.stamp import Stamp

real = pytest.mark.real
PROGRAM = ["/app/llama-server"]
IMPATIENT = Patience(obstacle_s=0.5, warning_s=0)  # for pods that will never start


def item(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}} | fields


def pod_spec(workload):
    return workload["spec"]["template"]["spec"]


def documented_account(cluster, tmp_path):
    """A kubeconfig with no more than the Role that the manual names."""
    role = YAML(typ="safe").load(paths.shipped("charts") / "trial-role.yaml")
    cluster.create(role, item("ServiceAccount", "tuner"))
    cluster.kubectl("create", "rolebinding", "tuner", "--role=tuner", f"--serviceaccount={cluster.namespace}:tuner")
    return cluster.write_kubeconfig(tmp_path / "config", {"token": cluster.kubectl("create", "token", "tuner").strip()})


@real
def test_a_trial_gets_the_users_environment_but_no_flags_probes_or_traffic(
    cluster, launcher_for, trial, tmp_path, monkeypatch
):
    workload = cluster.deployment(
        envFrom=[
            {"configMapRef": {"name": "settings"}},
            {"secretRef": {"name": "keys"}, "prefix": "LLAMA_"},
            {"configMapRef": {"name": "absent", "optional": True}},
        ],
        env=[{"name": "LLAMA_ARG_UBATCH", "value": "7"}, {"name": "WHERE", "value": "$(WHERE)/env"}],
        livenessProbe={"exec": {"command": ["false"]}, "periodSeconds": 1, "failureThreshold": 1},
    )
    workload["spec"]["template"]["metadata"]["labels"] |= {"tier": "llm", "team": "a"}
    cluster.create(
        item("ConfigMap", "settings", data={"LLAMA_ARG_DRAFT_MAX": "4", "WHERE": "map"}),
        item("Secret", "keys", stringData={"ARG_BATCH": "9", "API_KEY": "theirs", "CACHE": "/kept"}),
        item("Service", "chat", spec={"selector": {"tier": "llm"}, "ports": [{"port": 80}]}),
    )
    monkeypatch.setenv("KUBECONFIG", str(documented_account(cluster, tmp_path)))
    text = "$(WHERE) $$ $ 模型"
    launcher = launcher_for(workload, patience=Patience(heartbeat_s=0.5))
    assert launcher.flag_variables() == {"LLAMA_ARG_DRAFT_MAX": "4", "LLAMA_ARG_BATCH": "9"}
    running = wait_until_serving(launcher.start(trial("--alias", text, env={"NOTE": text})))

    assert call(f"{running.url}/props").json()["model_alias"] == text
    environment = server_in(running.pod.name).environ()
    assert [name for name in environment if name.startswith("LLAMA_")] == ["LLAMA_CACHE"]
    assert (environment["WHERE"], environment["NOTE"], environment["LLAMA_CACHE"]) == ("map/env", text, "/kept")
    seen = cluster.get("pod", running.pod.name)
    assert seen["metadata"]["labels"] == {"team": "a", LAUNCH_LABEL: running.pod.name}
    assert "livenessProbe" not in seen["spec"]["containers"][0]

    def heartbeat():
        return cluster.get("pod", running.pod.name)["metadata"]["annotations"][orphans.HEARTBEAT]

    first = heartbeat()
    eventually(lambda: heartbeat() > first)

    # A request larger than any one frame goes in, and a stream comes out.
    assert len(call(f"{running.url}/tokenize", {"content": "one two " * 40_000}).json()["tokens"]) > 80_000
    reply = call(f"{running.url}/completion", {"prompt": "one", "n_predict": 8, "stream": True})
    assert '"timings"' in reply.text.strip().splitlines()[-1]
    assert launcher.remove_orphans() == []

    cluster.kubectl("delete", "pod", running.pod.name)
    with pytest.raises(CannotRun, match="Something else deleted"):
        eventually(running.exit)


@real
def test_the_flags_that_an_image_sets_are_seen(cluster, launcher_for):
    assert launcher_for(cluster.deployment(image=IMAGE_WITH_FLAGS)).flag_variables() == {"LLAMA_ARG_THREADS": "3"}


@real
def test_the_card_is_read_through_pods_that_share_the_only_gpu(cluster, launcher_for, trial, tmp_path, toys):
    # A stand-in for nvidia-smi under HAMi, which reports its limit as the size of the card.
    smi = tmp_path / "nvidia-smi"
    smi.write_text(
        "#!/bin/sh\necho '[HAMI-core Msg(1:2:libvgpu.c:1)]: Initializing, one, moment'\n"
        "used=100; grep -qa llama-server /proc/1/comm && used=20000\n"
        'echo "NVIDIA GeForce RTX 5090 Laptop GPU, GPU-1, 580.1, 30000, $used, $((30000 - used)), 175.00, 0x4"\n'
    )
    smi.chmod(0o755)
    env = {"PATH": f"/bin:{tmp_path}", "CUDA_DEVICE_MEMORY_LIMIT_0": "30000m"}
    workload = cluster.deployment(env=[{"name": name, "value": value} for name, value in env.items()])
    launcher = launcher_for(workload, program=PROGRAM)
    (gpu,) = launcher.gpus()
    assert (gpu.card.name, gpu.card.total_mib, gpu.card.uuid) == ("NVIDIA GeForce RTX 5090 Laptop GPU", 24463, "GPU-1")
    assert "--spec-type" in launcher.run(["--help"])
    file = launcher.open(str(toys / "toy.gguf"))
    assert len(cluster.names()) == 1

    running = launcher.start(trial())
    eventually(lambda: gpu.read().used_mib == 20000)
    assert (gpu.read().free_mib, gpu.read().power_limit_w, gpu.read().throttled) == (4463, 175, "")
    assert cluster.names() == [f"pod/{running.pod.name}"]
    file.seek(2**20)
    assert file.read(5 * 2**20) == (toys / "toy.gguf").read_bytes()[2**20 : 6 * 2**20]

    running.stop()
    assert (gpu.read().used_mib, gpu.read().free_mib) == (100, 24363)
    assert cluster.names() == []


@real
def test_another_build_takes_turns_on_the_gpu_and_every_card_is_read_in_its_trials(
    cluster, launcher_for, trial, tmp_path
):
    smi = tmp_path / "nvidia-smi"
    smi.write_text(
        "#!/bin/sh\nused=100; grep -qa llama-server /proc/1/comm && used=9000\n"
        'echo "A, GPU-1, 580.1, 24000, 100, 23900, 350, 0x0"\n'
        'echo "B, GPU-2, 580.1, 12000, $used, $((12000 - used)), 170, 0x0"\n'
    )
    smi.chmod(0o755)
    own = launcher_for(cluster.deployment(env=[{"name": "PATH", "value": f"/bin:{tmp_path}"}]), program=PROGRAM)
    gpus = own.gpus()
    with closing(own.of_build(IMAGE_WITH_FLAGS, PROGRAM)) as other:
        running = other.start(trial())
        assert cluster.names() == [f"pod/{running.pod.name}"]
        assert build_of(other.identity()) != build_of(own.identity())
        eventually(lambda: [gpu.read().used_mib for gpu in gpus] == [100, 9000])
    assert [gpu.read().used_mib for gpu in gpus] == [100, 100]


@real
def test_without_a_card_the_pods_memory_limit_is_the_device_and_its_breach_an_oom(cluster, launcher_for, trial):
    launcher = launcher_for(cluster.deployment(resources={"limits": {"memory": "200Mi"}}), program=["/app/missing"])
    with pytest.raises(CannotRun, match=r"sees no NVIDIA GPU.*--gpu cpu"):
        launcher.gpus()
    with pytest.raises(CannotRun, match=r"/app/missing.*No such file"):
        launcher.run(["--help"])
    (gpu,) = launcher.gpus(cpu=True)
    assert (gpu.card.is_cpu, gpu.card.total_mib) == (True, 200)
    assert 100 < gpu.read().free_mib < 200
    with pytest.raises(CannotRun, match=r"StartError.*/app/missing"):
        launcher.start(trial())

    launcher = launcher_for(cluster.deployment(resources={"limits": {"memory": "200Mi"}}))
    running = launcher.start(trial("-np", "64", "-c", "524288"))
    assert eventually(running.exit) == Exit(-9, oom_killed=True)


@real
def test_on_olares_the_trial_is_a_deployment_whose_restart_is_an_exit(cluster, launcher_for, trial):
    workload = cluster.deployment(command=["/bin/sh", "-c"], args=["exit 3"])
    workload["metadata"]["annotations"] = {OLARES_GPU: "true", "meta.helm.sh/release-name": "chat"}
    launcher = launcher_for(workload, program=PROGRAM)
    running = wait_until_serving(launcher.start(trial()))
    (deployment,) = cluster.get("deployments")["items"]
    assert deployment["metadata"]["annotations"][OLARES_GPU] == "true"
    assert "meta.helm.sh/release-name" not in deployment["metadata"]["annotations"]

    server_in(running.pod.name).kill()
    eventually(running.pod.restarted)
    assert eventually(running.exit) == Exit(-9)
    eventually(lambda: "listening" in cluster.kubectl("logs", running.pod.name))
    assert not is_healthy(running.url)
    running.stop()
    assert running.log().count("server is listening") == 1
    assert cluster.names("pods,deployments,replicasets") == []

    running = launcher.start(trial("--no-such-flag"))
    assert eventually(running.exit) == Exit(1)
    assert running.log().count("invalid argument: --no-such-flag") == 1


@real
def test_inside_the_cluster_the_server_is_reached_at_its_pods_address(cluster, launcher_for, trial):
    cluster.create(cluster.deployment() | {"spec": cluster.deployment()["spec"] | {"replicas": 0}})
    launcher = launcher_for(find_deployment(Cluster(), "chat"))
    launcher.cluster.inside = True
    running = wait_until_serving(launcher.start(trial()))
    assert httpx.URL(running.url).host == cluster.get("pod", running.pod.name)["status"]["podIP"]
    with pytest.raises(BadInput, match="Did you mean 'chat'"):
        find_deployment(Cluster(), "chta")


@real
def test_a_cut_log_is_resumed_and_a_lasting_outage_ends_the_study(cluster, launcher_for, trial, monkeypatch):
    launcher = launcher_for(cluster.deployment())
    whole_log, cuts = launcher.cluster.log, [700, 100, 300]

    def outage(*_):
        raise CannotRun("The connection was cut.", "")

    def cut_log(*args, **options):
        for chunk in whole_log(*args, **options):
            if cuts:
                yield chunk[: cuts.pop()]
                outage()
            yield chunk

    monkeypatch.setattr(launcher.cluster, "log", cut_log)
    running = wait_until_serving(launcher.start(trial()))
    eventually(lambda: not cuts and running.log() == cluster.kubectl("logs", running.pod.name))

    launcher.cluster.patience = Patience(outage_s=1)
    monkeypatch.setattr(launcher.cluster, "get", outage)
    with pytest.raises(CannotRun, match="was cut"):
        eventually(running.exit)


@real
def test_while_the_users_server_holds_the_gpu_files_are_read_but_no_trial_starts(cluster, launcher_for, trial, toys):
    cluster.create(cluster.deployment(command=["sleep", "600"]))
    eventually(lambda: "Running" in cluster.kubectl("get", "pods"))
    theirs = cluster.names()
    launcher = launcher_for(cluster.deployment(), patience=IMPATIENT)
    assert launcher.open(str(toys / "toy.gguf")).read(4) == b"GGUF"
    with pytest.raises(CannotRun, match=r"Insufficient nvidia.com/gpu.*--pause"):
        launcher.start(trial())
    assert cluster.names() == theirs


@real
@pytest.mark.parametrize(
    ("container", "spec", "error", "message"),
    [
        ({"image": "127.0.0.1:{port}/llama:b1", "imagePullPolicy": "Always"}, {}, CannotRun, "ImagePull.*llama:b1"),
        ({"envFrom": [{"configMapRef": {"name": "gone"}}]}, {}, CannotRun, '"gone" not found'),
        ({"volumeMounts": []}, {"volumes": [{"name": "a"}, {"name": "a"}]}, BadInput, "Duplicate value"),
        (
            {"volumeMounts": [{"name": "a", "mountPath": "/a"}]},
            {"volumes": [{"name": "a", "configMap": {"name": "gone"}}]},
            CannotRun,
            'MountVolume.*"gone" not found',
        ),
        ({"resources": {"limits": {"nvidia.com/gpu": 2}}}, {"nodeName": "localhost"}, CannotRun, "refused.*nvidia"),
    ],
    ids=["image", "variables", "invalid", "volume", "node"],
)
def test_a_pod_that_cannot_start_gives_the_clusters_reason_and_is_removed(
    cluster, launcher_for, trial, container, spec, error, message
):
    if "image" in container:  # the API server stands for a registry that will not serve the image
        container = container | {"image": container["image"].format(port=httpx.URL(cluster.url).port)}
    workload = cluster.deployment(**container)
    pod_spec(workload).update(spec)
    with pytest.raises(error, match=message):
        launcher_for(workload, patience=IMPATIENT).start(trial())
    assert cluster.names() == []


@real
def test_an_interrupt_while_the_pod_starts_removes_it(cluster, launcher_for, trial):
    launcher = launcher_for(cluster.deployment())
    create = launcher.cluster.create

    def create_and_interrupt(*arguments):
        create(*arguments)
        raise KeyboardInterrupt

    launcher.cluster.create = create_and_interrupt
    with pytest.raises(KeyboardInterrupt):
        launcher.start(trial())
    assert cluster.names() == []


@real
def test_a_quota_that_stops_a_deployments_pod_is_reported(cluster, launcher_for, trial):
    cluster.create(item("ResourceQuota", "none", spec={"hard": {"pods": "0"}}))
    eventually(lambda: cluster.get("resourcequota", "none")["status"])
    workload = cluster.deployment()
    workload["metadata"]["annotations"] = {OLARES_GPU: "true"}
    with pytest.raises(CannotRun, match="quota: none"):
        launcher_for(workload, patience=IMPATIENT).start(trial())
    assert cluster.names() == []


@real
def test_of_other_machines_pods_only_the_silent_ones_are_orphans(cluster, launcher_for):
    def waiting_pod(name, launch, silent_s, owner):
        annotations = {orphans.OWNER: owner, orphans.HEARTBEAT: str(int(time.time() - silent_s))}
        metadata = {"name": name, "labels": {LAUNCH_LABEL: launch}, "annotations": annotations}
        spec = pod_spec(cluster.deployment()) | {"nodeSelector": {"no": "where"}}
        return item("Pod", name, metadata=metadata, spec=spec)

    far = Stamp(place="elsewhere", pid=os.getpid(), started="1").model_dump_json()
    cluster.create(
        waiting_pod("silent", "silent", 3600, far),
        waiting_pod("beating", "beating", 30, far),
        waiting_pod("here", "here", 3600, Stamp.own().model_dump_json()),
        waiting_pod("a-users-copy", "original", 3600, far),
        waiting_pod("foreign", "foreign", 3600, "someone"),
    )
    assert launcher_for(cluster.deployment()).remove_orphans() == ["silent"]
    assert cluster.names() == ["pod/a-users-copy", "pod/beating", "pod/foreign", "pod/here"]


@real
def test_missing_permissions_are_named(cluster, tmp_path, monkeypatch):
    cluster.create(item("ServiceAccount", "nobody"))
    token = cluster.kubectl("create", "token", "nobody").strip()
    monkeypatch.setenv("KUBECONFIG", str(cluster.write_kubeconfig(tmp_path / "config", {"token": token})))
    with pytest.raises(CannotRun, match='cannot list resource "deployments"') as raised:
        find_deployment(Cluster(), "chat")
    assert token not in str(raised.value)


@pytest.mark.parametrize("content", [None, "", "users: [{token: hunter2", "- hunter2", "users: [{token: hunter2}]"])
def test_a_missing_or_broken_kubeconfig_is_explained_without_its_contents(tmp_path, monkeypatch, content):
    if content is not None:
        (tmp_path / "config").write_text(content)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    with pytest.raises(CannotRun, match="Set KUBECONFIG") as raised:
        find_deployment(Cluster(), "chat")
    assert "hunter2" not in str(raised.value)


def test_an_unreachable_cluster_is_named(unreachable_cluster):
    with pytest.raises(CannotRun, match=f"Cannot reach the Kubernetes cluster at {unreachable_cluster}"):
        find_deployment(Cluster(), "chat")


def test_a_missing_client_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "kubernetes", None)
    with pytest.raises(CannotRun, match="`kubernetes` extra"):
        KubernetesLauncher(item("Pod", "chat", spec={"containers": [{"name": "server"}]}), None)
