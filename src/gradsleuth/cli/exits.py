"""How the command ends when it has no verdict. This loads before anything else, so it imports little."""

import contextlib
import os
import sys
import time
from typing import NoReturn

NOT_ALL_CHECKED = 3
INTERRUPTED = 130
STARTED = time.monotonic()


def interrupted(*_: object) -> NoReturn:
    """Without an exception, which an import might swallow or print."""
    os.write(2, b"Interrupted. The same command goes on from here.\n")
    os._exit(INTERRUPTED)


def crashed(error: Exception) -> NoReturn:
    import tempfile
    import traceback

    from gradsleuth.records import own_failure, secrets

    message = f"error: {secrets.mask(own_failure(error))}."
    with (
        contextlib.suppress(OSError),
        tempfile.NamedTemporaryFile(prefix="gradsleuth-crash-", suffix=".txt", delete=False) as details,
    ):
        details.write(secrets.mask("".join(traceback.format_exception(error))).encode(errors="backslashreplace"))
        message += f" Details for a bug report are in {details.name}"
    print(message, file=sys.stderr)
    sys.exit(NOT_ALL_CHECKED)
