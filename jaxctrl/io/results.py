"""The base of results that are dictionaries, and have typed attributes too."""

from typing import TYPE_CHECKING, Any, dataclass_transform


@dataclass_transform(kw_only_default=True)
class Result(dict[str, Any]):
    """A subclass annotates its fields. `result.field` is `result.get("field")`, and `json.dumps` takes it as it is."""

    if not TYPE_CHECKING:

        def __init_subclass__(cls) -> None:
            for name in cls.__annotations__:
                setattr(cls, name, _item(name))


def _item(name: str) -> property:
    return property(lambda result: result.get(name), lambda result, value: result.update({name: value}))
