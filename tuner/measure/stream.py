"""A streamed reply, event by event, into its raw figures."""

from collections.abc import Mapping

from tuner.core.records import Failure, Outcome, Reply, Round
from tuner.measure.wire import MAX_OUTPUT_TOKENS, Chunk, Counters, ServerError, parsed


class StreamReader:
    """Reads the events of /v1/chat/completions and of /completion."""

    def __init__(self, max_events: int = MAX_OUTPUT_TOKENS) -> None:
        self.finished = False
        self.events = 0
        self.logprobs: list[Mapping[int, float]] = []
        self._max_events = max_events
        self._line = bytearray()  # the start of one that has not ended yet
        self._admitted_s: float | None = None
        self._pieces: list[str] = []
        self._ids: list[int] = []
        self._chunk_ms: list[float] = []
        self._steps: list[Counters] = []
        self._finish_reason = ""

    @property
    def decoding(self) -> bool:
        return bool(self._chunk_ms)

    def receive(self, chunk: bytes, elapsed_s: float) -> None:
        """The server writes each event as one line. Its other lines are blank, or comments that keep a stream open."""
        self._line += chunk
        if b"\n" in chunk:
            *lines, self._line = self._line.split(b"\n")
            for line in lines:
                if line.startswith(b"data:"):
                    self.feed(line[5:].decode(errors="replace").strip(), elapsed_s)

    def feed(self, data: str, elapsed_s: float) -> None:
        self.events += 1
        if self.events > self._max_events:
            raise Failure(Outcome.BAD_OUTPUT, f"The reply ran past {self._max_events:,} events.")
        if self._admitted_s is None:
            self._admitted_s = elapsed_s
        if data == "[DONE]":
            self.finished = True
            return
        event = parsed(Chunk, data)
        if event.error is not None:
            raise ServerError(event.error)
        if event.prompt_progress is not None:
            return
        if not self._finish_reason:
            self._chunk_ms.append(round(1000 * elapsed_s, 2))
        for choice in event.choices:
            if delta := choice.delta:
                self._pieces += [delta.reasoning_content or "", delta.content or ""]
                for function in (call.function for call in delta.tool_calls or () if call.function):
                    self._pieces += [function.name or "", function.arguments or ""]
            self._finish_reason = choice.finish_reason or self._finish_reason
        if event.stop:
            self.finished, self._finish_reason = True, event.stop_type
        else:
            self._pieces.append(event.content)
            self._ids += event.tokens
            for token in event.completion_probabilities:
                self.logprobs.append({one.id: one.logprob for one in token.top_logprobs})
        if timings := event.timings:
            # The tokens of one round share one reading of the server's clock. Some builds count them all at once and
            # others one by one, so only the last event of a round has the same counters in both.
            if self._steps and timings.predicted_ms == self._steps[-1].predicted_ms:
                self._steps.pop()
            self._steps.append(timings)

    def reply(self, wall_s: float) -> Reply | None:
        """None for a stream that was cut."""
        if not self.finished or not self._steps:
            return None
        timings = self._steps[-1]
        return Reply(
            prompt_tokens=timings.prompt_n,
            cached_tokens=timings.cache_n,
            prompt_ms=timings.prompt_ms,
            output_tokens=timings.predicted_n,
            decode_ms=timings.predicted_ms,
            drafted=timings.draft_n,
            accepted=timings.draft_n_accepted,
            first_token_s=self._chunk_ms[0] / 1000,
            wall_s=wall_s,
            text="".join(self._pieces),
            finish_reason=self._finish_reason,
            chunk_ms=tuple(self._chunk_ms),
            rounds=self._rounds(),
            output_ids=tuple(self._ids),
        )

    def so_far(self, wall_s: float) -> Reply:
        """Of a request that is cut off, by the client's clock. One that was still queued had no service."""
        first_s = self._chunk_ms[0] / 1000 if self._chunk_ms else wall_s
        prompt_s = 0 if self._admitted_s is None else first_s - self._admitted_s
        tokens = self._steps[-1].predicted_n if self._steps else 0
        return Reply(0, 0, 1000 * prompt_s, tokens, 1000 * (wall_s - first_s), 0, 0, first_s, wall_s)

    def _rounds(self) -> tuple[Round, ...]:
        rounds: list[Round] = []
        drafted = accepted = 0
        clock_ms = 0.0
        for step in self._steps:
            if step.predicted_n <= 1:
                continue  # the first token belongs to the prefill
            now_drafted, now_accepted = step.draft_n, step.draft_n_accepted
            # A token that yields no text sends no event, so one step of the counters can span several rounds.
            spanned = max(step.predicted_n - 1 - max(now_accepted, 0) - len(rounds), 1)
            each_ms = round((step.predicted_ms - clock_ms) / spanned, 3)
            rounds += [Round(0, 0, each_ms)] * (spanned - 1)
            rounds.append(Round(now_drafted - drafted, now_accepted - accepted, each_ms))
            drafted, accepted, clock_ms = now_drafted, now_accepted, step.predicted_ms
        return tuple(rounds)
