"""Write settings.md from the settings object: python docs/write_settings.py"""

from pathlib import Path

import tomli_w
from pydantic import BaseModel

from ctr_dask.settings import Settings
from ctr_dask.settings.loading import SHORTCUTS, built_in_configs

INTRODUCTION = """\
# Settings

<!-- Made by docs/write_settings.py. Edit the descriptions in the code. -->

Settings come from a TOML file, then `--set`, then the short options; later ones win. Every run
saves the settings that it used in `settings.toml`, which `--config` takes.

```sh
ctr-dask run clicks.tsv --out out --config criteo --set train.epochs=2 --model ftrl
```

```python
from ctr_dask import run

run("clicks.tsv", "out", "criteo", train={"epochs": 2}, model="ftrl")
```

A value of `--set` is TOML or plain text, and a list can be written `a,b,c`. `--config` also takes
the name of a file in [configs/](../configs), installed or not: %s.
"""


def table(prefix: str, section: BaseModel) -> str:
    options = {setting: name.replace("_", "-") for name, setting in SHORTCUTS.items()}
    options["seed"] = "seed"
    del options["evaluate.thresholds"]  # A keyword in Python only.
    lines = ["| Setting | Default | Meaning |", "|---|---|---|"]
    defaults = section.model_dump(mode="json")
    for name, field in type(section).model_fields.items():
        if isinstance(getattr(section, name), BaseModel):
            continue
        value = defaults.get(name)
        shown = "" if value in (None, [], {}) else f"`{_toml(value)}`"
        option = f" (`--{options[prefix + name]}`)" if prefix + name in options else ""
        meaning = (field.description or "").replace("|", "\\|")
        lines.append(f"| `{name}`{option} | {shown} | {meaning} |")
    return "\n".join(lines)


def _toml(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return tomli_w.dumps({"v": value}).removeprefix("v = ").strip()


def page() -> str:
    settings = Settings()
    parts = [
        INTRODUCTION % ", ".join(f"`{n}`" for n in built_in_configs()),
        table("", settings),
        "",
    ]
    for name, section in settings:
        if isinstance(section, BaseModel):
            about = (type(section).__doc__ or "").splitlines()[0]
            parts += [f"## [{name}]\n", about + "\n", table(f"{name}.", section), ""]
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(page(), encoding="utf-8")
