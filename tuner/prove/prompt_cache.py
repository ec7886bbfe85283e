"""The server keeps earlier prompts in the host's memory, and takes that memory only as traffic fills it."""

import math

from tuner.core.records import Config


def prompt_cache_mib(config: Config) -> float:
    """The size that it may grow to. An engine without the flag has no such cache."""
    mib = float(config.knobs.get("cache_ram") or 0)
    return math.inf if mib < 0 else mib


def prompt_cache_overrun(config: Config, host_mib: float, server_mib: float = 0) -> str:
    """A warning if the cache may outgrow what the server itself leaves of the host's memory, or nothing."""
    cache_mib, left_mib = prompt_cache_mib(config), max(host_mib - server_mib, 0)
    if cache_mib <= left_mib:
        return ""
    limit = "without a limit" if math.isinf(cache_mib) else f"to {cache_mib:,.0f} MiB"
    return (
        f"The prompt cache may grow {limit}, past the host's memory of {host_mib:,.0f} MiB"
        f"{f', of which the server takes {server_mib:,.0f}' if server_mib else ''}. "
        f"Set --cache-ram {left_mib // 2:.0f} or less."
    )
