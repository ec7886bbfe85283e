"""A real server, over HTTP."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Coroutine, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, TypeVar

from tuner.core.history import Sample
from tuner.core.records import ONE_USER, Failure, Load, Outcome, PinnedText, Reply, Request, Task
from tuner.describe.dialect import server_facts
from tuner.measure.client import Client
from tuner.measure.reread import reread
from tuner.measure.server import Completion, Server, Serving, Startup, Unservable
from tuner.measure.stream import StreamReader
from tuner.measure.traffic import BALLAST, Send, Traffic, check_carried, overloaded
from tuner.measure.transport import Disconnected
from tuner.measure.watchdog import Observer
from tuner.measure.wire import Props, ServerError, SlotState, SlotStates, Templated, Tokenized

CHAT, COMPLETION = "/v1/chat/completions", "/completion"
POOL_FULL = "Context size has been exceeded"
DRAIN_POLL_S, DRAIN_POLLS = 0.05, 60  # the server looks for closed connections once a second
# Penalties among the server's flags would otherwise move the choice away from the likeliest token.
GREEDY = {
    "temperature": 0,
    "repeat_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "dry_multiplier": 0,
    "xtc_probability": 0,
}

T = TypeVar("T")


class LiveServer(Server):
    def __init__(self, client: Client, observer: Observer) -> None:
        self.client = client
        self._observer = observer
        self._served_s: dict[Load, float] = defaultdict(float)
        self._energy_j: float | None = None  # the counter, as far as it has been put down to replies
        self.props = self._run(client.call("/props", Props))
        context_tokens, sees_images = self.props.default_generation_settings.n_ctx, self.props.modalities.get("vision")
        self.startup = Startup(0, context_tokens, sees_images=bool(sees_images), slots=max(self.props.total_slots, 1))

    def slots(self) -> list[SlotState]:
        return self._run(self._slots())

    def serve(self, tasks: Sequence[Task], load: Load, serving: Serving) -> None:
        """Prompts are tokenized before the first request and replies after the last, so that no user waits for it."""
        prompts: dict[str, tuple[int, ...]] = {}
        tasks = [servable for task in tasks if (servable := self._servable(task, prompts, serving))]
        ballast: list[Sample] = []

        async def send(traffic: Traffic, request: Request, planned_s: float) -> bool:
            reader, started_s = StreamReader(), traffic.now()

            def sample(reply: Reply) -> Sample:
                reply = replace(reply, prompt_ids=prompts.get(request.id, ()))
                return replace(Sample.of(request, reply), load=load, planned_s=planned_s, started_s=started_s)

            try:
                reply = await self._reply(CHAT, _chat(request), reader, load, serving.limit_s(request))
            except Unservable as reason:
                if request.kind != BALLAST:
                    serving.refused(request.id, str(reason))
                return False
            except asyncio.CancelledError:
                ballast.append(sample(self._metered(reader.so_far(traffic.now() - started_s))))
                raise
            if request.kind == BALLAST:
                ballast.append(sample(reply))
                return True
            serving.add(request, sample(reply), self.client.clock.slack_s)
            check_carried(load, serving.samples, self.startup.slots)
            return True

        try:
            self._drive(tasks, load, send, serving, hold=True)
        finally:
            serving.samples[:] = _settled(serving.samples, ballast, tasks, load, self.startup.slots)
        if ballast:
            self._run(self._drained())
        for at, one in enumerate(serving.samples):  # a chat's stream does not tell its tokens
            serving.samples[at] = replace(one, reply=replace(one.reply, output_ids=self.tokenize(one.reply.text)))

    def pin(self, texts: Sequence[PinnedText], users: int, serving: Serving) -> None:
        load, by_id, tasks = Load(users), {text.request_id: text for text in texts}, []
        for text in by_id.values():
            try:
                self._check_fit(len(text.prompt_ids), len(text.output_ids))
                tasks += [(Request(text.request_id, text.kind, (), 0, timed=False),)] * bool(text.output_ids)
            except Unservable as reason:
                serving.refused(text.request_id, str(reason))

        async def send(traffic: Traffic, request: Request, planned_s: float) -> bool:
            text = by_id[request.id]
            try:
                reply = await self._reply(COMPLETION, _dictation(text), StreamReader(), load)
            except Unservable as reason:
                serving.refused(request.id, str(reason))
                return False
            rest = iter(text.output_ids)  # a token that ends inside a character sends no event
            came_out = reply.output_tokens == len(text.output_ids) and all(one in rest for one in reply.output_ids)
            written = text.output_ids if came_out else reply.output_ids
            sample = Sample.of(request, replace(reply, prompt_ids=text.prompt_ids, output_ids=written))
            flaw = "" if came_out else "the reply did not come out as pinned"
            sample = replace(sample, planned_s=planned_s, started_s=planned_s)
            serving.samples.append(replace(sample, flaw=flaw, load=load, pinned=True))
            return True

        self._drive(tasks, load, send, serving, hold=False)

    def tokenize(self, text: str) -> tuple[int, ...]:
        return self._run(self.client.call("/tokenize", Tokenized, {"content": text})).tokens

    def prompt_ids(self, request: Request) -> tuple[int, ...]:
        body = {**request.fields, "messages": request.messages}
        prompt = self._run(self.client.call("/apply-template", Templated, body)).prompt
        return self._run(self.client.call("/tokenize", Tokenized, {"content": prompt, "add_special": True})).tokens

    def complete(self, ids: Sequence[int], max_tokens: int, *, top: int = 0, reuse: bool = False) -> Completion:
        body = {"prompt": list(ids), "n_predict": max_tokens, "n_probs": top, "cache_prompt": reuse}
        reader, self._energy_j = StreamReader(), self._observer.energy_j()
        reply = self._run(self._reply(COMPLETION, body | GREEDY | {"return_tokens": True}, reader, ONE_USER))
        return Completion(reply, tuple(reader.logprobs))

    def peak_memory_mib(self) -> float:
        return self._observer.peak_mib

    def peak_memory_by_device_mib(self, devices: Sequence[str]) -> Mapping[str, float]:
        return self._observer.peaks_mib or super().peak_memory_by_device_mib(devices)

    def cpu_wait_s(self) -> float:
        return self._observer.cpu_wait_s(self.client.clock)

    def _servable(self, task: Task, prompts: dict[str, tuple[int, ...]], serving: Serving) -> Task:
        for turn, request in enumerate(task):
            try:
                prompts[request.id] = self.prompt_ids(request)
                self._check_fit(len(prompts[request.id]), request.max_tokens)
            except Unservable as reason:
                serving.refused(request.id, str(reason))
                return task[:turn]
        return task

    def _check_fit(self, prompt_tokens: int, reply_tokens: int) -> None:
        if prompt_tokens + reply_tokens > self.startup.context_tokens:
            raise Unservable(
                f"{prompt_tokens:,} tokens of prompt and {reply_tokens:,} of reply "
                f"do not fit a context of {self.startup.context_tokens:,}"
            )

    def _drive(self, tasks: Sequence[Task], load: Load, send: Send, serving: Serving, *, hold: bool) -> None:
        async def drive() -> None:
            traffic = Traffic(send, lambda: self.client.clock.now() < serving.until, self._served_s[load])
            try:
                if load.concurrency:
                    await traffic.closed_loop(tasks, load.concurrency, hold=hold)
                else:
                    await traffic.open_loop(tasks, load)
            finally:
                self._served_s[load] = traffic.now()

        if tasks:
            self._energy_j = self._observer.energy_j()
            self._run(drive())

    async def _reply(
        self, route: str, body: Mapping[str, Any], reader: StreamReader, load: Load, limit_s: float | None = None
    ) -> Reply:
        started = self.client.clock.now()
        try:
            async with asyncio.timeout(limit_s):
                await self.client.stream(route, body, reader)
        except TimeoutError:
            raise Failure(Outcome.BEATEN, f"One request was still running after {limit_s:.0f} s.") from None
        except ServerError as error:
            if POOL_FULL in str(error) and load != ONE_USER:
                raise overloaded(load, "together the requests overflowed the context that its slots share") from error
            raise _refusal(error) or error from None
        reply = reader.reply(self.client.clock.now() - started)
        if reply is None:
            raise Disconnected("the stream was cut")
        return replace(self._metered(reply), memory_mib=self._observer.checked_memory_mib())

    def _metered(self, reply: Reply) -> Reply:
        """A reply takes the energy since the last one ended, so that none is counted twice."""
        before, self._energy_j = self._energy_j, self._observer.energy_j()
        energy_j = None if before is None or self._energy_j is None else self._energy_j - before
        return replace(reply, energy_j=energy_j, disturbance=self._observer.disturbance())

    async def _drained(self) -> None:
        """Requests that were cut off must not slow the next ones."""
        for _ in range(DRAIN_POLLS):
            await asyncio.sleep(DRAIN_POLL_S)
            if not any(slot.is_processing for slot in await self._slots()):
                break

    async def _slots(self) -> list[SlotState]:
        try:
            return (await self.client.call("/slots", SlotStates)).root
        except ServerError:  # as under --no-slots
            return [SlotState()]

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return self.client.run(work)
        except ServerError as error:
            raise _refusal(error) or self._observer.explain(f"The server answered with an error: {error}") from error
        except Disconnected as error:
            raise self._observer.explain(f"The connection broke: {error}.", may_be_dying=True) from error


def _chat(request: Request) -> dict[str, Any]:
    return {
        **({} if request.seed is None else {"seed": request.seed}),
        **request.fields,
        "messages": request.messages,
        "max_tokens": request.max_tokens,
        "cache_prompt": request.continues,
        "stream_options": {"include_usage": True},
    }


def _dictation(text: PinnedText) -> dict[str, Any]:
    """The grammar leaves the target one choice, while the drafter guesses freely."""
    return {
        "prompt": text.prompt_ids,
        "grammar": "root ::= " + " ".join(f"<[{token}]>" for token in text.output_ids),
        "n_predict": len(text.output_ids),
        "cache_prompt": True,  # no time is taken from it
        "return_tokens": True,
        "ignore_eos": False,
        "stop": [],
    }


def _refusal(error: ServerError) -> Unservable | None:
    is_about_the_request = error.code == 400 or re.search(server_facts().request_errors, str(error))
    return Unservable(f"the server refused it: {error}") if is_about_the_request else None


def _stretch(samples: Sequence[Sample], load: Load) -> float:
    service_s = sum(sample.reply.service_s for sample in samples)
    return sum(sample.latency_s for sample in samples) / service_s if service_s and load != ONE_USER else 1.0


def _settled(
    samples: Sequence[Sample], ballast: Sequence[Sample], tasks: Sequence[Task], load: Load, slots: int
) -> list[Sample]:
    """With what can be told only from all requests together."""
    everything = [*samples, *ballast]
    stretch, by_id = _stretch(everything, load), {sample.request_id: sample for sample in samples}
    turn_before = {turn.id: before.id for task in tasks for before, turn in pairwise(task) if turn.continues}
    energy_j = sum(one.reply.energy_j or 0 for one in everything) if load != ONE_USER else 0
    tokens = sum(one.reply.output_tokens for one in everything)
    settled = []
    for sample in samples:
        if before := by_id.get(turn_before.get(sample.request_id, "")):
            again, cause = reread(sample, before, [one for one in everything if one not in (sample, before)], slots)
            sample = replace(sample, reread_tokens=again, reread_cause=cause)
        if energy_j and tokens:
            share_j = energy_j * sample.reply.output_tokens / tokens
            sample = replace(sample, reply=replace(sample.reply, energy_j=share_j))
        settled.append(replace(sample, stretch=stretch))
    return settled
