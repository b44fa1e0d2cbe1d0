"""The sandbox in which a source's `template` and a tokenizer's chat template run.

A template can read the values that it is given and nothing else. It cannot change them, and it has
no source of randomness. No repetition, padding or power in it may be huge.
"""

from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from functools import lru_cache, wraps
from types import BuiltinMethodType
from typing import Any, NamedTuple

from jinja2 import (
    StrictUndefined,
    Template,
    TemplateSyntaxError,
    UndefinedError,
    meta,
    nodes,
    pass_context,
)
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

_MAX_LENGTH, _MAX_BITS = 10_000_000, 100_000
_PADDING = ("center", "ljust", "rjust", "zfill", "expandtabs", "indent", "batch", "slice")
_FIELD = "_field"
_SHORT_WORDING = 40
_OF_A_DICT = frozenset(dir(dict))


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def __init__(self, *extensions: Any, **options: Any) -> None:
        super().__init__(extensions=["jinja2.ext.loopcontrols", *extensions], **options)
        del self.filters["random"], self.globals["lipsum"]
        self.filters |= {n: _bounded(self.filters[n]) for n in _PADDING if n in self.filters}

    # These two give the sandbox's own answers for the commonest cases, which took most of its time.
    def getattr(self, obj: Any, attribute: str) -> Any:
        if type(obj) is dict and attribute not in _OF_A_DICT:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        return super().getattr(obj, attribute)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if type(obj) in (str, LoopContext, Namespace):
            return not attr.startswith("_")
        return super().is_safe_attribute(obj, attr, value)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        for value, times in ((left, right), (right, left)) if operator == "*" else ():
            if isinstance(value, Sized) and isinstance(times, int):
                _require_short(len(value) * times)
        is_power = operator == "**" and isinstance(left, int) and isinstance(right, int)
        if is_power and (left.bit_length() - 1) * right > _MAX_BITS:
            raise OverflowError(f"a power would have over {_MAX_BITS:,} bits")
        return super().call_binop(context, operator, left, right)

    def call(self, context: Context, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_padding = isinstance(callee, BuiltinMethodType) and callee.__name__ in _PADDING
        return super().call(context, _bounded(callee) if is_padding else callee, *args, **kwargs)

    def compiled(self, source: str | nodes.Template) -> Template:
        with _as_value_errors():
            return self.from_string(source)


def _bounded(pad: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(pad)
    def bounded(*args: Any, **kwargs: Any) -> Any:
        _require_short(max((n for n in (*args, *kwargs.values()) if type(n) is int), default=0))
        return pad(*args, **kwargs)

    return bounded


def _require_short(length: int) -> None:
    if length > _MAX_LENGTH:
        raise OverflowError(f"repeating or padding would give a length of over {_MAX_LENGTH:,}")


@contextmanager
def _as_value_errors() -> Iterator[None]:
    try:
        yield
    except TemplateSyntaxError as error:
        raise ValueError(f"should be Jinja (line {error.lineno}: {error.message})") from None
    except (RecursionError, SyntaxError, MemoryError):  # the last two are from Python's parser
        raise ValueError("should be less deeply nested") from None


def joined(pieces: Iterator[str], max_length: int) -> str:
    """Join what a template generates, but stop as soon as it is too long."""
    taken, length = [], 0
    for piece in pieces:
        taken.append(piece)
        if (length := length + len(piece)) > max_length:
            break
    return "".join(taken)


class Composed(NamedTuple):
    """What a template made of a record. Offsets count characters, in pairs of start and stop."""

    text: str
    gist: str | None = None
    original: str | None = None
    """The text without `fim`, if that changed it."""
    written_at: list[int] | None = None
    """The special tokens that the template wrote, if a field spells others."""
    loss_at: list[int] | None = None
    """What is trained on, if not all is. One past the text's end stands for the EOS."""
    excerpts: str | None = None
    is_repaired: bool = False


class _RecordSandbox(Sandbox):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """`choices.items` is the field of that name, if there is one, and not the method."""
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)


class Absent(StrictUndefined):
    """A missing field. `{% if title %}` may test it, but any other use of it fails."""

    def __bool__(self) -> bool:  # type: ignore[override]
        return False

    def __repr__(self) -> str:
        """Fail as `str` does. Printing a whole list calls `repr` on its items."""
        return str(self)


def _printable(value: Any) -> Any:
    if value is None or (callable(value) and not isinstance(value, Absent)):
        raise UndefinedError("a value to print is null or missing")
    return value.decode() if isinstance(value, bytes) else value


class RecordTemplate(NamedTuple):
    template: Template
    without_wording: Template | None
    """The template without its own text, if that is long enough to make records look alike."""
    fields: tuple[str, ...]
    """The fields that the template reads from the record."""
    names: tuple[str, ...]
    """Every name that may be a field, even one that is also a Jinja global, like `namespace`."""
    has_fim: bool


def parsed(text: str) -> tuple[Sandbox, nodes.Template]:
    """A source's `template` as a tree, in a sandbox in which `fim` changes nothing."""
    sandbox = _RecordSandbox(undefined=Absent, finalize=_printable, keep_trailing_newline=True)
    sandbox.globals[_FIELD] = pass_context(lambda context, name: context.resolve(name))
    sandbox.filters["fim"] = lambda text, *args, **kwargs: text
    tree = sandbox.parse(text)
    for call in tree.find_all(nodes.Call):
        # The function is renamed, since a record may also have a field called `field`.
        if isinstance(call.node, nodes.Name) and call.node.name == "field":
            call.node.name = _FIELD
    return sandbox, tree


@lru_cache(maxsize=256)
def record_template(text: str) -> RecordTemplate:
    """Compile a source's `template`. Raises `ValueError` if it is invalid or names no field."""
    with _as_value_errors():
        (sandbox, tree), (_, bare) = parsed(text), parsed(text)
        quoted = _quoted_fields(tree)
        fields, used = meta.find_undeclared_variables(tree), list(tree.find_all(nodes.Name))
        wording = "".join(each.data for each in bare.find_all(nodes.TemplateData))
        for each in bare.find_all(nodes.TemplateData):
            each.data = " "
    globals_used = {name.name for name in used} & sandbox.globals.keys() - {_FIELD}
    if not (names := fields | quoted | globals_used):
        raise ValueError("should name a field, as in {{ title }}")
    fields = quoted | fields - {name.name for name in used if name.ctx == "store"}
    return RecordTemplate(
        sandbox.compiled(tree),
        sandbox.compiled(bare) if len("".join(wording.split()).encode()) > _SHORT_WORDING else None,
        tuple(sorted(fields)),
        tuple(sorted(names)),
        any(f.name == "fim" or nodes.Const("fim") in f.args for f in tree.find_all(nodes.Filter)),
    )


def _quoted_fields(tree: nodes.Template) -> set[str]:
    """The names in calls like `field("Best Answer")`."""
    names = set()
    for call in tree.find_all(nodes.Call):
        if isinstance(call.node, nodes.Name) and call.node.name == _FIELD:
            match call.args:
                case [nodes.Const(value=str(name))]:
                    names.add(name)
                case _:
                    raise ValueError('should give `field` a name in quotes, as in field("a b")')
    return names
