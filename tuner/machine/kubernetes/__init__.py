"""Trials as pods, made from the user's own workload."""

from tuner.machine.kubernetes.launcher import KubernetesLauncher

__all__ = ["KubernetesLauncher"]
