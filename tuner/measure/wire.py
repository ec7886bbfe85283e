"""What llama-server sends, as far as it is read. Only a mismatch with these is the server's fault."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, FiniteFloat, RootModel, ValidationError

from tuner.core.records import Failure, Outcome

MAX_OUTPUT_TOKENS = 1_000_000

Count = Annotated[int, Field(ge=-1, lt=2**31)]
Model = TypeVar("Model", bound=BaseModel)


class ServerError(Exception):
    """The server answered with an error, under any HTTP status."""

    def __init__(self, error: Any) -> None:
        fields = error if isinstance(error, dict) else {"message": error}
        super().__init__(str(fields.get("message", ""))[:300])
        self.code = fields.get("code")


class Answer(BaseModel):
    error: Any = None


class GenerationSettings(BaseModel):
    n_ctx: Count


class Props(BaseModel):
    default_generation_settings: GenerationSettings
    total_slots: Count = 1
    modalities: dict[str, Any] = {}
    model_path: str = ""
    build_info: str = ""


class SlotState(BaseModel):
    speculative: bool | None = None
    is_processing: bool = False


class SlotStates(RootModel[Annotated[list[SlotState], Field(min_length=1)]]):
    pass


class Templated(BaseModel):
    prompt: str


class Tokenized(BaseModel):
    tokens: tuple[int, ...]


class Counters(BaseModel):
    """A reply's running `timings`."""

    prompt_n: Count
    cache_n: Count = 0
    prompt_ms: FiniteFloat
    predicted_n: Annotated[int, Field(ge=0, le=MAX_OUTPUT_TOKENS)]
    predicted_ms: FiniteFloat
    draft_n: Count = 0
    draft_n_accepted: Count = 0


class CalledFunction(BaseModel):
    name: str | None = None
    arguments: str | None = None


class CallDelta(BaseModel):
    function: CalledFunction | None = None


class Delta(BaseModel):
    content: str | None = None
    reasoning_content: str | None = None
    tool_calls: tuple[CallDelta, ...] | None = None


class ChunkChoice(BaseModel):
    delta: Delta | None = None
    finish_reason: str | None = None


class Logprob(BaseModel):
    id: int
    logprob: float


class TokenLogprobs(BaseModel):
    top_logprobs: tuple[Logprob, ...] = ()


class Chunk(Answer):
    """One event of /v1/chat/completions or of /completion."""

    prompt_progress: Any = None
    timings: Counters | None = None
    choices: tuple[ChunkChoice, ...] = ()
    content: str = ""
    tokens: tuple[int, ...] = ()
    completion_probabilities: tuple[TokenLogprobs, ...] = ()
    stop: bool = False
    stop_type: str = ""


def parsed(model: type[Model], data: str | bytes) -> Model:
    try:
        return model.model_validate_json(data)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = ": ".join(filter(None, [".".join(map(str, problem["loc"])), problem["msg"]]))[:300]
        raise Failure(Outcome.BAD_OUTPUT, f"The reply is not in llama-server's format ({cause}).") from error
