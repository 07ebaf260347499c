"""A setting that the pilot chose, and why."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple


class Choice(NamedTuple):
    """`setting` is a dotted name. Of a list or table, `value` holds only what this choice adds."""

    setting: str
    value: Any
    reason: str


def as_overrides(choices: Iterable[Choice], settings: Any) -> dict[str, Any]:
    """What `load_settings` takes to apply `choices` to `settings`."""
    overrides: dict[str, Any] = {}
    for setting, value, _ in choices:
        section, name = setting.split(".")
        before = overrides.get(setting, getattr(getattr(settings, section), name, None))
        if isinstance(value, list) and isinstance(before, list | tuple):
            value = [*before, *value]
        elif isinstance(value, Mapping) and isinstance(before, Mapping):
            value = {**before, **value}
        overrides[setting] = value
    return overrides
