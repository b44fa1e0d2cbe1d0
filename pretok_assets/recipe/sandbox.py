"""The sandbox in which a source's `template` and a tokenizer's chat template run.

A template can read the values that it is given and nothing else. It cannot change them, and it has
no source of randomness.
"""

from functools import lru_cache
from typing import Any, NamedTuple

from jinja2 import StrictUndefined, Template, TemplateSyntaxError, UndefinedError, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment


class Sandbox(ImmutableSandboxedEnvironment):
    def __init__(self, *extensions: Any, **options: Any) -> None:
        super().__init__(extensions=["jinja2.ext.loopcontrols", *extensions], **options)
        del self.filters["random"], self.globals["lipsum"]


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
    fields: tuple[str, ...]
    """The fields that the template reads from the record."""
    names: tuple[str, ...]
    """Every name that may be a field, even one that is also a Jinja global, like `namespace`."""


@lru_cache(maxsize=256)
def record_template(text: str) -> RecordTemplate:
    """Compile a source's `template`. Raises `ValueError` if it is invalid or names no field."""
    sandbox = _RecordSandbox(undefined=Absent, finalize=_printable, keep_trailing_newline=True)
    try:
        tree, template = sandbox.parse(text), sandbox.from_string(text)
    except TemplateSyntaxError as error:
        raise ValueError(f"should be Jinja (line {error.lineno}: {error.message})") from None
    fields, used = meta.find_undeclared_variables(tree), {n.name for n in tree.find_all(nodes.Name)}
    if not (names := fields | (used & sandbox.globals.keys())):
        raise ValueError("should name a field, as in {{ title }}")
    fields -= {name.name for name in tree.find_all(nodes.Name) if name.ctx == "store"}
    return RecordTemplate(template, tuple(sorted(fields)), tuple(sorted(names)))
