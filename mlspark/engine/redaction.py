"""Redaction of passwords, keys and tokens in messages, run records and saved models."""

import re
from collections.abc import Iterable

_URI_CREDENTIALS = re.compile(r"(?<=://)[^/@\s:]*:[^@\s]*(?=@)")
# Spark's own spark.redaction.regex, and the key names that object stores use.
_SECRET_NAME = r"secret|password|passwd|token|credential|signature|sig(?==)|(?:access|account|api|private)[._-]?key"
_SECRET_QUERY_PARAMETER = re.compile(rf"([?&;][\w.-]*(?:{_SECRET_NAME})[\w.-]*=)[^&;\s]+", re.IGNORECASE)
# Shorter values, such as `true`, are flags, and redacting them would corrupt other text.
_MIN_SECRET_LENGTH = 6

_registered_secrets: set[str] = set()


def register_secrets(settings: Iterable[tuple[str, str]]) -> None:
    """Register for redaction the values of the `settings` whose names match `_SECRET_NAME`."""
    _registered_secrets.update(
        value for name, value in settings if re.search(_SECRET_NAME, name, re.I) and len(value) >= _MIN_SECRET_LENGTH
    )


def redact_secrets(text: str) -> str:
    """Replace registered secrets, URI credentials and secret query parameters in `text` with `***`."""
    for secret in sorted(_registered_secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return _SECRET_QUERY_PARAMETER.sub(r"\1***", _URI_CREDENTIALS.sub("***", text))


def redact_value(value: object) -> object:
    """Apply `redact_secrets` to a string, or to each string of a list."""
    if isinstance(value, list):
        return list(map(redact_value, value))
    return redact_secrets(value) if isinstance(value, str) else value
