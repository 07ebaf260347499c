"""The names of what the commands write, so that none of it is read back as rows of a log."""

import posixpath
import re
from collections.abc import Container

BEST_FILE = "best.toml"
METRICS_FILE = "metrics.json"
REPORT_FILE = "report.html"
SETTINGS_FILE = "settings.toml"
SKIPPED_FILE = "skipped-rows.csv"
STATE_FILE = "state.ctr"
MODEL_FILE = "model.ctr"
RESULT_FILES = (
    MODEL_FILE,
    STATE_FILE,
    METRICS_FILE,
    REPORT_FILE,
    SETTINGS_FILE,
    BEST_FILE,
    SKIPPED_FILE,
)
UNMISTAKABLE = re.compile(
    rf"(model|state|checkpoint.*)\.ctr|(.*\.)?{SKIPPED_FILE}|piece-[0-9a-f]{{32}}\.\w+"
)


def is_own_output(path: str, others: Container[str]) -> bool:
    """Whether a file found among `others` is a result of a run, or a piece of the cache."""
    folder, name = posixpath.split(path)
    beside_model = f"{folder}/{MODEL_FILE}" in others
    return bool(UNMISTAKABLE.fullmatch(name)) or (beside_model and name in RESULT_FILES)
