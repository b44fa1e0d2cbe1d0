"""A source's `repeat` as an expression, which gives each document's expected number of copies."""

from functools import lru_cache
from typing import Any, NamedTuple

from pretok_assets.recipe.where import FieldPath, parse, paths_in, sql_of

MAX_REPEAT = 100
TOKENS = "tokens"
NUMBER, AS_IT_IS = "[({})::DOUBLE]", "{}"
"""The forms of the expressions here. In a list, a null can be told from a failure."""


class Percentile(NamedTuple):
    name: str
    """The call as it is written. That is the name of the column that stands for it."""
    sql: str
    """Gives the value to rank by, and the group to rank it in."""


class Repeat(NamedTuple):
    sql: str
    percentiles: tuple[Percentile, ...]
    fields: tuple[FieldPath, ...]
    """The fields of the record that it needs."""

    @property
    def score(self) -> str:
        """What the report shows the copies against."""
        fields = (".".join(path) for path in self.fields)
        return next(iter([*(each.name for each in self.percentiles), *fields]), TOKENS)


@lru_cache(maxsize=256)
def repeat_of(expression: str) -> Repeat:
    """Raises `ValueError` if the expression is invalid."""
    percentiles: dict[str, Percentile] = {}

    def replaced(node: Any) -> Any:
        if not isinstance(node, dict):
            return list(map(replaced, node)) if isinstance(node, list) else node
        if str(node.get("function_name")).lower() != "percentile":
            return {key: replaced(inner) for key, inner in node.items()}
        given = [sql_of(each["expression"]) for each in node["arguments"]]
        if len(given) not in (1, 2):
            raise ValueError("should give `percentile` a field, and perhaps a group")
        value, group, *_ = *given, "''"
        name = f"percentile({', '.join(each[1:-1] for each in given)})"
        sql = f"{{'value': {value}::DOUBLE, 'group': {group}::VARCHAR}}"
        percentiles[name] = Percentile(name, sql)
        return parse(quoted((name,)))

    sql = sql_of(replaced(parse(expression)))
    paths = [*(p for each in percentiles.values() for p in paths_in(each.sql, AS_IT_IS))]
    paths += paths_in(sql, NUMBER)
    fields = (path for path in paths if path[0] not in (TOKENS, *percentiles))
    return Repeat(sql, tuple(percentiles.values()), tuple(dict.fromkeys(fields)))


def quoted(path: FieldPath) -> str:
    return ".".join('"{}"'.format(name.replace('"', '""')) for name in path)
