"""The requests that the server accepts. Like vLLM it ignores unknown fields; it refuses those it cannot honour."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, StrictInt

Tokens = Annotated[list[StrictInt], Field(min_length=1)]


class Request(BaseModel):
    model: str | None = None
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    n: Annotated[int, Field(ge=1, le=1024)] = 1
    temperature: Annotated[float, Field(ge=0, le=100)] = 1.0
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    top_k: Annotated[int, Field(ge=-1)] = -1
    seed: Annotated[int, Field(ge=0)] | None = None
    return_token_ids: bool = False
    skip_special_tokens: bool = True

    stream: Literal[False] = False
    stop: None = None
    min_p: Annotated[float, Field(ge=0, le=0)] = 0
    presence_penalty: Annotated[float, Field(ge=0, le=0)] = 0
    frequency_penalty: Annotated[float, Field(ge=0, le=0)] = 0
    repetition_penalty: Annotated[float, Field(ge=1, le=1)] = 1


class CompletionRequest(Request):
    prompt: Annotated[
        Annotated[list[Tokens], Field(min_length=1)] | Tokens | str | Annotated[list[str], Field(min_length=1)],
        Field(union_mode="left_to_right"),
    ]
    max_tokens: Annotated[int, Field(ge=1)] | None = 16
    logprobs: Literal[0] | None = None
    prompt_logprobs: Literal[0] | None = None


class Message(BaseModel):
    role: str
    content: str


class ChatRequest(Request):
    messages: Annotated[list[Message], Field(min_length=1)]
    chat_template_kwargs: dict[str, object] = Field(default_factory=dict)
