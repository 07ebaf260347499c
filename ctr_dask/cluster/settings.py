"""Where the work runs, and how it is watched."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import ByteSize, Field

from ctr_dask.section import Section


class ClusterSettings(Section):
    """The `[cluster]` table. Nothing in it changes a result."""

    workers: int | None = Field(
        None,
        ge=1,
        description="Worker processes to start. By default one worker runs inside this process; "
        "from 16 cores up, there is a process for every 8.",
    )
    threads: int | None = Field(
        None, ge=1, description="Threads of each worker. By default the cores are shared out."
    )
    scheduler: str | None = Field(
        None, description="Address or scheduler file of a Dask cluster to join."
    )
    dashboard: bool | Annotated[str, Field(pattern=r"^([\w.-]*:)?\d{1,5}$")] = Field(
        True,
        union_mode="left_to_right",
        description="The local dashboard: `host:port`, true for port 8787 (or a free one) on "
        "loopback, or false for none.",
    )
    scratch: Path | None = Field(
        None, description="Folder for the temporary store. By default, Dask's temporary directory."
    )
    cache: Path | None = Field(None, description="Folder that keeps encoded logs for later runs.")
    cache_size: ByteSize = Field(
        ByteSize(50 * 10**9), gt=0, description='The most the cache may hold, such as "50GB".'
    )
    performance_report: Path | None = Field(
        None, description="HTML file to save Dask's performance report in."
    )
    progress: Literal["auto", "bars", "json", "none"] = Field(
        "auto",
        description="On standard error. `auto` is bars on a terminal or in a notebook, and a "
        "line per stage elsewhere.",
    )
