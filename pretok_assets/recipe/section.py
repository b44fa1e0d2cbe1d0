"""What all parts of a recipe have in common, and the kinds of value that they take."""

import codecs
import re
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, get_origin

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

_COUNT = re.compile(r"(\d[\d_]{0,24}(?:\.\d{1,12})?(?:e\+?\d\d?)?|\d{1,3}(?:,\d{3})+$) ?([kmbt]?)")


def listed(value: object) -> object:
    return [value] if isinstance(value, str | Path) else value


def with_booleans(value: Any) -> Any:
    """Turn `true` and `false` into booleans. YAML scalars are loaded as text, and a free-form
    mapping has no declared types that would convert them."""
    if isinstance(value, dict):
        return {key: with_booleans(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(with_booleans, value))
    return {"true": True, "false": False}.get(str(value).lower(), value)


def _path_as_text(value: object) -> object:
    return str(value) if isinstance(value, Path) else value


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError("is not a text encoding that Python knows") from None


def _spelled_count(value: object) -> int:
    if found := _COUNT.fullmatch(str(value).strip().lower()):
        count = Decimal(re.sub("[,_]", "", found[1])) * 1000 ** " kmbt".index(found[2] or " ")
        if count == int(count):
            return int(count)
    raise ValueError("should be a whole number of tokens, such as 400k, 10M, 1.5B, 2T or 50000")


Text = Annotated[str, Field(min_length=1)]
Location = Annotated[Text, BeforeValidator(_path_as_text)]
Share = Annotated[float, Field(ge=0, le=1)]
Encoding = Annotated[str, AfterValidator(_known_encoding)]
TokenCount = Annotated[int, Field(ge=1, le=10**18), BeforeValidator(_spelled_count)]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _skip_empty_sections(cls, data: Any) -> Any:
        return without_empty_headings(cls, data) if isinstance(data, dict) else data


def without_empty_headings(model: type[BaseModel], data: dict[Any, Any]) -> dict[Any, Any]:
    """Drop each section that is null, as it is when all its lines are commented out."""
    headings = {
        name
        for name, field in model.model_fields.items()
        if get_origin(field.annotation) is tuple
        or (isinstance(field.annotation, type) and issubclass(field.annotation, Section))
    }
    return {key: value for key, value in data.items() if value is not None or key not in headings}
