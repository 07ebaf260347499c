"""The errors that a user can mend, and keeping secrets out of what is shown."""

import json
import re
from collections.abc import Iterable

# One slash is enough, because `Path` folds two into one.
PASSWORD = re.compile(r"(\w\w:/{1,2})(?:[^/\s]*@|[^/\s:@]+:(?!\d*/)[^\s@]*@)")
# Elsewhere than on the web, a question mark may be part of a pattern.
SIGNATURE = re.compile(
    r"""(https?:/[^?\s]*|\w\w:/[^?\s]*(?=\?[\w-]+=))\?(?:[^\s'"]*[^\s'":,.)])?""", re.IGNORECASE
)
CREDENTIAL = re.compile(
    r"""((?:secret|password|token|key)\w*["']\s*:\s*)(?:"[^"]*"|'[^']*')""", re.IGNORECASE
)
SETTING = re.compile(r"""--set (\w+)\.(\w+)=('[^']*'|\[\S*\]|\.\.\.|\S*[^\s.,;)])""")
OPTION = re.compile(
    r"(?<![^\s(])--(?:(model|strategy) (?!or\b)([a-z]+)|(label|trials|clicks|on) ([A-Z]+)|"
    r"(model|label|trials|clicks|on|out|scratch|cache|blocksize|from|resume|rows|workers))\b"
)
ARGUMENTS = {"from": "start", "resume": "resume=True"}


def scrub(text: str, secrets: Iterable[str] = ()) -> str:
    """`text` without `secrets`, the passwords and signatures of URLs, or credentials in JSON.

    Examples
    --------
    >>> scrub("https://ann:pw@example.org/log.csv?token=abc: not found")
    'https://example.org/log.csv: not found'
    """
    text = SIGNATURE.sub(r"\1", PASSWORD.sub(r"\1", text))
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    return CREDENTIAL.sub(r"\1***", text)


def in_python(advice: str) -> str:
    """`advice` with Python's arguments in place of the command line's options.

    Examples
    --------
    >>> print(in_python("Use --label NAME, --model linear or --set columns.ignore=a,b."))
    Use label=NAME, model="linear" or columns.ignore=a,b. In Python: columns={"ignore": ["a", "b"]}.
    """

    def argument(found: re.Match[str]) -> str:
        if found[1] or found[3]:
            return f'{found[1]}="{found[2]}"' if found[1] else f"{found[3]}={found[4]}"
        return f"`{ARGUMENTS.get(found[5], found[5])}`"

    tables = [f'{t}={{"{name}": {_literal(value)}}}' for t, name, value in SETTING.findall(advice)]
    advice = OPTION.sub(argument, SETTING.sub(r"\1.\2=\3", advice))
    return f"{advice} In Python: {'; '.join(dict.fromkeys(tables))}." if tables else advice


def _literal(value: str) -> str:
    if re.fullmatch(r"'.*'|\[.*\]|\.\.\.|[\d.]+|true|false", value):
        return {"true": "True", "false": "False"}.get(value, value)
    return json.dumps(value.split(",") if "," in value else value, ensure_ascii=False)


class InputError(ValueError):
    """Data or settings that cannot be used. The message names the cause and the remedy.

    The command line prints it without a traceback and exits with 2. It never holds a secret.
    Messages are written for the command line, and `str` gives them in Python's terms.
    """

    def __init__(self, message: str = "") -> None:
        super().__init__(scrub(message))

    def __str__(self) -> str:
        return in_python(self.args[0])


class DivergedError(InputError):
    """Training blew up. A search drops such a candidate, and goes on with the others."""
