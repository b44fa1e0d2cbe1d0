"""Read a YAML file into a model, and turn each mistake into a line that names its key.

Scalars are loaded as text, and the model converts them. Otherwise YAML would turn the language
code `no` into false, and the revision `1.10` into 1.1.
"""

import difflib
import re
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pretok_assets.errors import RecipeError

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000
MAX_DEPTH = 20
EXTENDS = "extends"
_EXACT_TEXTS = ("separator", "eos", "bos", "pad")
_JSON_TYPES = {
    "int": r"-?(0|[1-9][0-9]*)",
    "float": r"-?(0|[1-9][0-9]*|(?=\.))(\.[0-9]+)?([eE][-+]?[0-9]+)?",
    "bool": "(?i:true|false)",
}
_ESCAPE = re.compile(r"\\[nrtfv0xu]")

Model = TypeVar("Model", bound=BaseModel)


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, form) for tag, form in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def validate(model: type[Model], settings: dict[str, Any], path: Path) -> Model:
    try:
        return model.model_validate(settings)
    except ValidationError as error:
        details = error.errors()
        # A list whose only item is wrong is also "too short", which would only mislead.
        details = [d for d in details if d["type"] != "too_short"] or details
        problem = "\n".join(f"  {_explain(model, detail)}" for detail in details[:20])
        raise RecipeError(f"{path} is not a valid recipe:\n{problem}") from None


def read_settings(path: Path) -> dict[str, Any]:
    try:
        return dict(_read_yaml(path))
    except OSError as error:
        raise RecipeError(f"Cannot read the recipe {path}: {error.strerror}.") from None
    except RecursionError:
        raise RecipeError(f"{path} is not a valid recipe: it is nested too deeply.") from None
    except yaml.reader.ReaderError as error:
        raise RecipeError(f"{path} is not UTF-8 text: {error}\nSave it as UTF-8.") from None
    except yaml.YAMLError as error:
        raise RecipeError(
            f"{path} is not valid YAML: {error}\n"
            "If it looks right, look for a tab or a no-break space at or before that place."
        ) from None
    except ValueError as error:
        raise RecipeError(f"{path} is not a valid recipe: {error}") from None


def _read_yaml(path: Path) -> Any:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ValueError("it is larger than 1 MB. Put long lists of files under `urls`.")
    loader = _Loader(content)
    loader.name = path.name
    root = loader.get_single_node()
    if not isinstance(root, yaml.MappingNode):
        raise ValueError("it should hold `key: value` lines. `pretok init` prints an example.")
    _inspect(root)
    return loader.construct_document(root)


def _inspect(root: yaml.Node) -> None:
    """Refuse repeated keys, which YAML would drop silently, and aliases that expand too far."""
    pending, seen = [(root, 0)], 1
    while pending:
        node, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise ValueError("it is nested too deeply.")
        children = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            children, keys = [child for pair in node.value for child in pair], set()
            for key, value in (pair for pair in node.value if isinstance(pair[0], yaml.ScalarNode)):
                if key.value in keys:
                    raise ValueError(f"line {key.start_mark.line + 1} repeats `{key.value}`.")
                keys.add(key.value)
                if key.value in _EXACT_TEXTS and isinstance(value, yaml.ScalarNode):
                    _require_quoted_escapes(key.value, value, _ESCAPE.search(value.value))
                if key.value == "with":
                    _type_as_json(value, set())
                for each in _templates_in(key, value):
                    outside_tags = re.sub(r"\{[{%].*?[%}]\}", "", each.value)
                    _require_quoted_escapes(key.value, each, re.search(r"\\n", outside_tags))
        if (seen := seen + len(children)) > MAX_VALUES:
            raise ValueError(f"with its aliases expanded it holds over {MAX_VALUES:,} values.")
        pending += [(child, depth + 1) for child in children]


def _type_as_json(node: yaml.Node, seen: set[yaml.Node]) -> None:
    """A step's arguments have no model to convert them, so their numbers are read as numbers."""
    if isinstance(node, yaml.ScalarNode):
        kinds = [kind for kind, form in _JSON_TYPES.items() if re.fullmatch(form, node.value)]
        node.tag = f"tag:yaml.org,2002:{kinds[0]}" if kinds and not node.style else node.tag
    elif node not in seen:
        seen.add(node)
        for child in node.value:
            _type_as_json(child[1] if isinstance(child, tuple) else child, seen)


def _templates_in(key: yaml.Node, value: yaml.Node) -> list[Any]:
    """The key's templates that are written without quotes, or in single quotes."""
    nodes = value.value if isinstance(value, yaml.SequenceNode) else [value]
    return [n for n in nodes if key.value == "template" and getattr(n, "style", "|") in (None, "'")]


def _require_quoted_escapes(key: str, node: yaml.ScalarNode, escape: re.Match[str] | None) -> None:
    """Refuse an escape outside double quotes, where YAML would keep its backslash as text."""
    if node.style != '"' and escape:
        raise ValueError(
            f"line {node.start_mark.line + 1}: YAML reads `{escape[0]}` as an escape only in "
            f"double quotes, so this `{key}` holds a backslash.\n"
            f'Write {key}: "{node.value}", and double any backslash that you do mean.'
        )


def _explain(model: type[BaseModel], detail: ErrorDetails) -> str:
    key = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in detail["loc"]).lstrip(".")
    match detail["type"]:
        case "extra_forbidden":
            return f"{key}: unknown key. {_suggest(model, detail['loc'])}"
        case "missing":
            return f"{key}: is required."
        case "model_type" | "dict_type":
            message = "should hold `key: value` lines"
        case "string_pattern_mismatch":
            return f"{key}: cannot be {detail['input'][:80]!r}. {_meaning(model, detail)}"
        case "string_type" if detail["loc"][-1] in _EXACT_TEXTS:
            return f"{key}: should be a valid string. {_meaning(model, detail)}"
        case "tuple_type" | "too_short":
            message = "should be a list, with `- ` before each item"
        case _:
            message = detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
    found = f", but is {detail['input'][:80]!r}" if isinstance(detail["input"], str) else ""
    return f"{key}: {message}{found}." if key else f"{message}."


def _meaning(model: type[BaseModel], detail: ErrorDetails) -> str:
    key = tuple(part for part in detail["loc"] if isinstance(part, str))
    return str(declared_keys(model)[key].description)


def _suggest(model: type[BaseModel], location: tuple[int | str, ...]) -> str:
    *parents, wrong = (part for part in location if isinstance(part, str))
    keys = declared_keys(model)
    siblings = [key[-1] for key in keys if list(key[:-1]) == parents]
    siblings += [EXTENDS] * (not parents and wrong != EXTENDS)
    if elsewhere := [".".join(key) for key in keys if key[-1] == wrong]:
        return f"Did you mean `{elsewhere[0]}`?"
    if nearest := difflib.get_close_matches(wrong.lower(), siblings, n=1):
        return f"Did you mean `{nearest[0]}`?"
    return f"The keys here are: {', '.join(siblings)}."


def declared_keys(model: type[BaseModel]) -> dict[tuple[str, ...], Any]:
    """Every key at any depth, with its pydantic field."""
    keys: dict[tuple[str, ...], Any] = {}
    for name, field in model.model_fields.items():
        keys[(name := field.alias or name,)] = field
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                keys |= {(name, *key): inner for key, inner in declared_keys(kind).items()}
    return keys
