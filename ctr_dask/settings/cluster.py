"""Where the work runs, and how it is watched."""

import re
from pathlib import Path
from typing import Literal

from pydantic import ByteSize, Field, field_validator

from ctr_dask.settings.section import Section

USUAL_MEMORY = 2 * 10**9


class ClusterSettings(Section):
    """Where a job runs. Only parallel training's default shards depend on it."""

    workers: int | None = Field(
        default=None,
        ge=1,
        description="Worker processes to start. By default one worker runs inside this process; "
        "from 16 cores up, there is a process for every 8.",
    )
    threads: int | None = Field(
        default=None,
        ge=1,
        description="Threads of each worker. By default the cores are shared out.",
    )
    memory: ByteSize = Field(
        default=ByteSize(USUAL_MEMORY),
        gt=0,
        description='A job whose model would make it need more than this, such as "8GB", is '
        "refused before it starts.",
    )
    scheduler: str | None = Field(
        default=None, description="Address or scheduler file of a Dask cluster to join."
    )
    dashboard: bool | str = Field(
        default=True,
        union_mode="left_to_right",
        description="The local dashboard: `host:port`, true for port 8787 (or a free one) on "
        "loopback, or false for none.",
    )
    scratch: Path | None = Field(
        default=None,
        description="Folder for the temporary store. By default, Dask's temporary directory, "
        "unless that is in memory.",
    )
    cache: Path | None = Field(
        default=None, description="Folder that keeps encoded logs for later runs."
    )
    cache_size: ByteSize = Field(
        default=ByteSize(50 * 10**9),
        gt=0,
        description='The most the cache may hold, such as "50GB".',
    )
    performance_report: Path | None = Field(
        default=None, description="HTML file to save Dask's performance report in."
    )
    progress: Literal["auto", "bars", "json", "none"] = Field(
        default="auto",
        description="On standard error. `auto` is bars on a terminal or in a notebook, and a "
        "line per stage elsewhere.",
    )

    @field_validator("dashboard", mode="before")
    @classmethod
    def _check_dashboard(cls, value: object) -> object:
        if isinstance(value, bool) or str(value).lower() in ("true", "false", "on", "off"):
            return value
        address = re.fullmatch(r"(?:([\w.-]*):)?([0-9]+)", str(value))
        if not address or int(address[2]) > 65535:
            raise ValueError(f"{value!r} is not an address. Give host:port, a port, true or false")
        return f"{address[1] or ''}:{address[2]}"
