"""A real server, over HTTP."""

import json
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import httpx
from httpx_sse import connect_sse

from tuner.core.records import Failure, Knobs, Outcome, Reply, Request
from tuner.describe.dialect import server_facts
from tuner.machine.cpu_wait import cpu_wait_s
from tuner.machine.gpu import Gpu
from tuner.machine.launchers.base import Running
from tuner.measure.bounded_body import bound_body
from tuner.measure.conditions import Conditions
from tuner.measure.diagnosis import diagnose
from tuner.measure.effect import not_in_effect
from tuner.measure.server import Completion, Server, Startup, Unservable
from tuner.measure.stream import ServerError, StreamReader
from tuner.measure.watchdog import Watchdog

READY_POLL_S = 0.02
LOAD_TIMEOUT_S = 900  # 100 GB from a hard disk
PREFILL_PATIENCE = 10  # prefill reports once a batch, and a batch can take minutes on a CPU
EXIT_WAIT_S = 3  # a dying server cuts its connections before it has finished its log
# Penalties among the server's flags would otherwise move the choice away from the likeliest token.
GREEDY = {
    "temperature": 0,
    "repeat_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "dry_multiplier": 0,
    "xtc_probability": 0,
}


class LiveServer(Server):
    def __init__(
        self,
        client: httpx.Client,
        running: Running,
        watchdog: Watchdog,
        gpu: Gpu,
        conditions: Conditions,
        hang_s: float,
    ) -> None:
        client.event_hooks["response"].append(bound_body)
        client.headers["Accept-Encoding"] = "identity"  # the limit counts bytes as they are sent
        self._client = client
        self._running = running
        self._watchdog = watchdog
        self._gpu = gpu
        self._conditions = conditions
        self._hang_s = hang_s

    def wait_until_ready(self, knobs: Knobs, started: float) -> None:
        self._watchdog.expect(Outcome.HANG, LOAD_TIMEOUT_S, f"The model did not load in {LOAD_TIMEOUT_S} s.")
        while not self._healthy():
            if self._watchdog.failure or self._running.exit():
                raise self._failure("")
            time.sleep(READY_POLL_S)
        load_s = time.monotonic() - started
        with self._guarded(None):
            props = self._call("/props")
            context_tokens = int(props["default_generation_settings"]["n_ctx"])
            sees_images = bool(props.get("modalities", {}).get("vision"))
            speculating = self._call("/slots")[0].get("speculative")
        used_mib = self._watchdog.checked_memory_mib()
        instead = not_in_effect(
            knobs,
            self._running.log(),
            context_tokens=context_tokens,
            speculating=speculating,
            device_mib=None if self._gpu.card.is_cpu else used_mib,
        )
        self.startup = Startup(load_s, context_tokens, instead, sees_images)

    def ask(self, request: Request, limit_s: float | None = None) -> Reply:
        prompt_ids = self.prompt_ids(request)
        if len(prompt_ids) + request.max_tokens > self.startup.context_tokens:
            raise Unservable(
                f"{len(prompt_ids):,} tokens of prompt and {request.max_tokens:,} of reply "
                f"do not fit a context of {self.startup.context_tokens:,}"
            )
        body = {
            **({} if request.seed is None else {"seed": request.seed}),
            **request.fields,
            "messages": request.messages,
            "max_tokens": request.max_tokens,
            "cache_prompt": request.continues,
            "stream_options": {"include_usage": True},
        }
        reply = self._stream("/v1/chat/completions", body, limit_s).reply
        return replace(reply, prompt_ids=prompt_ids, output_ids=self.tokenize(reply.text))

    def tokenize(self, text: str) -> tuple[int, ...]:
        with self._guarded(None):
            return tuple(map(int, self._call("/tokenize", {"content": text})["tokens"]))

    def prompt_ids(self, request: Request) -> tuple[int, ...]:
        with self._guarded(None):
            prompt = self._call("/apply-template", {**request.fields, "messages": request.messages})["prompt"]
            return tuple(map(int, self._call("/tokenize", {"content": prompt, "add_special": True})["tokens"]))

    def complete(self, ids: Sequence[int], max_tokens: int, *, top: int = 0, reuse: bool = False) -> Completion:
        body = {"prompt": list(ids), "n_predict": max_tokens, "n_probs": top, "cache_prompt": reuse}
        return self._stream("/completion", body | GREEDY | {"return_tokens": True}, None)

    def peak_memory_mib(self) -> float:
        return self._watchdog.peak_mib

    def cpu_wait_s(self) -> float:
        return cpu_wait_s(self._running.pids())

    def _healthy(self) -> bool:
        try:
            return self._client.get("/health", timeout=2).is_success
        except httpx.TransportError:
            return False

    def _call(self, route: str, body: Mapping[str, Any] | None = None) -> Any:
        response = self._client.request("POST" if body else "GET", route, json=body)
        _raise_for_error(response)
        return response.json()

    def _stream(self, route: str, body: Mapping[str, Any], limit_s: float | None) -> Completion:
        reader = StreamReader()
        body = {**body, "stream": True, "timings_per_token": True, "return_progress": True}
        before = self._gpu.read()
        started = time.monotonic()
        with self._guarded(limit_s), connect_sse(self._client, "POST", route, json=body) as source:
            _raise_for_error(source.response)
            for event in source.iter_sse():
                reader.feed(event.data, time.monotonic() - started)
                self._expect_progress(self._hang_s * (1 if reader.decoding else PREFILL_PATIENCE))
            reply = reader.reply(time.monotonic() - started)
            if reply is None:
                raise httpx.RemoteProtocolError("the stream was cut")
        after = self._gpu.read()
        reply = replace(
            reply,
            energy_j=None if before.energy_j is None or after.energy_j is None else after.energy_j - before.energy_j,
            memory_mib=self._watchdog.checked_memory_mib(),
            disturbance=self._conditions.disturbance(after, self._running.pids),
        )
        return Completion(reply, tuple(reader.logprobs))

    def _expect_progress(self, within_s: float) -> None:
        """A hung server may log on and stay healthy, so only tokens count as progress."""
        self._watchdog.expect(Outcome.HANG, within_s, f"No token came for {within_s:.0f} s.")

    @contextmanager
    def _guarded(self, limit_s: float | None) -> Iterator[None]:
        self._expect_progress(self._hang_s * PREFILL_PATIENCE)
        self._watchdog.expect(Outcome.BEATEN, limit_s, f"One request was still running after {limit_s or 0:.0f} s.")
        try:
            yield
        except ServerError as error:
            if error.code == 400 or re.search(server_facts().request_errors, str(error)):
                raise Unservable(f"the server refused it: {error}") from error
            raise self._failure(f"The server answered with an error: {error}") from error
        except httpx.HTTPError as error:
            deadline = time.monotonic() + EXIT_WAIT_S
            while not self._running.exit() and time.monotonic() < deadline:
                time.sleep(READY_POLL_S)
            raise self._failure(f"The connection broke: {error}.") from error
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            cause = f"{type(error).__name__}: {error}"[:300]
            raise Failure(Outcome.BAD_OUTPUT, f"The reply is not in llama-server's format ({cause}).") from error
        finally:
            self._watchdog.expect(Outcome.HANG, None)
            self._watchdog.expect(Outcome.BEATEN, None)

    def _failure(self, symptom: str) -> Exception:
        if self._watchdog.failure:
            return self._watchdog.failure
        ended = self._running.exit()
        self._running.stop()  # which completes the log
        return diagnose(self._running.log(), ended, symptom)


def _raise_for_error(response: httpx.Response) -> None:
    if response.is_error:
        raise ServerError(json.loads(response.read()).get("error"))
