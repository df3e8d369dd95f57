"""What a request may hold, with its limits, and what an answer looks like."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictInt,
    StrictStr,
)

from mmrec_fast.data.filters import parsed_filter

MOST_K = 1000
MOST_USERS = 1000
MOST_RESULTS = 100_000  # users times k
MOST_RERANKED_RESULTS = 1000  # the same with explain or diversity
MOST_BATCHED_DIVERSE_K = 50
MOST_HISTORY = 1000
MOST_BODY_BYTES = 4 << 20


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Ids = Annotated[list[StrictStr | StrictInt], BeforeValidator(_as_list)]
Values = Annotated[list[str | bool | int | float], BeforeValidator(_as_list)]


class _Limits(BaseModel):
    k: int = Field(10, ge=1, le=MOST_K, description="How many items.")
    diversity: float = Field(
        0.0, ge=0, le=1, description="How much to favour items that are less alike."
    )


class _ForUsers(BaseModel):
    include_seen: bool = Field(False, description="Also offer what the user has.")
    explain: bool = Field(False, description="Name the history's items that count most.")
    unknown_users: Literal["error", "trending"] = "error"


_SINGLE_VALUED = {*_Limits.model_fields, *_ForUsers.model_fields}


class RecommendBody(_Limits, _ForUsers):
    """Known users, one of them with what it has done since, or a new user's history alone."""

    model_config = ConfigDict(extra="forbid")

    users: Ids = Field(
        default_factory=list, max_length=MOST_USERS, validation_alias=AliasChoices("users", "user")
    )
    history: Ids = Field(
        default_factory=list, max_length=MOST_HISTORY, description="Liked items, oldest first."
    )
    dislikes: Ids = Field(default_factory=list, max_length=MOST_HISTORY)
    allow: Ids | None = None
    deny: Ids | None = None
    filter: dict[str, Values] = Field(
        default_factory=dict, examples=[{"category": ["shoes", "boots"]}]
    )

    def all_users(self) -> Sequence[str | int]:
        return self.users

    def limits(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("allow", "deny", "filter", "diversity")}


class _Query(_Limits):
    """In a URL, a list is its parameter repeated."""

    model_config = ConfigDict(extra="allow")

    allow: list[str] | None = Field(None, description="Offer only these items.")
    deny: list[str] | None = Field(None, description="Never offer these items.")
    filter: list[str] = Field(
        default_factory=list, description="COLUMN=VALUE, of a column that the run keeps."
    )

    @classmethod
    def of(cls, parameters: Iterable[tuple[str, str]]) -> Self:
        given: dict[str, Any] = {}
        for name, value in parameters:
            if name in _SINGLE_VALUED:
                given[name] = value
            else:
                given.setdefault(name, []).append(value)
        return cls.model_validate(given)

    @classmethod
    def openapi(cls) -> dict[str, Any]:
        schema = cls.model_json_schema()
        parameters = [
            {
                "name": name,
                "in": "query",
                "required": name in schema.get("required", ()),
                "schema": field,
            }
            for name, field in reversed(schema["properties"].items())
        ]
        return {"parameters": parameters}

    def limits(self) -> dict[str, Any]:
        wanted = {name: _as_list(values) for name, values in (self.model_extra or {}).items()}
        return {
            "allow": self.allow,
            "deny": self.deny,
            "diversity": self.diversity,
            "filter": parsed_filter(self.filter, wanted),
        }


class RecommendQuery(_Query, _ForUsers):
    user: list[str] = Field(default_factory=list, max_length=MOST_USERS)
    history: list[str] = Field(
        [], max_length=MOST_HISTORY, description="Liked items, oldest first."
    )
    dislikes: list[str] = Field(default_factory=list, max_length=MOST_HISTORY)

    def all_users(self) -> Sequence[str | int]:
        return self.user


class SimilarQuery(_Query):
    item: list[str] = Field(min_length=1, max_length=MOST_USERS)


class Recommendations(BaseModel):
    """One list, best first. A key that does not apply is absent."""

    user: str | None = None
    item: str | None = None
    items: list[str]
    scores: list[float]
    titles: list[str | None] | None = None
    because: list[list[str]] | None = Field(None, description="For each item, its reasons.")
    popular: bool = Field(False, description="The user got the trending items.")
    skipped: dict[str, int] | None = Field(None, description="The unknown IDs in each list.")


class Problem(BaseModel):
    detail: str
