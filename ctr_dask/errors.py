"""The errors that a user can mend, and keeping secrets out of what is shown."""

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


class InputError(ValueError):
    """Data or settings that cannot be used. The message names the cause and the remedy.

    The command line prints it without a traceback and exits with 2. It never holds a secret.
    """

    def __init__(self, message: str = "") -> None:
        super().__init__(scrub(message))


class DivergedError(InputError):
    """Training blew up. A search drops such a candidate, and goes on with the others."""
