"""The `gradsleuth` command. Exit code 1 means a fault in the user's script, so nothing else may end with it."""

import signal
import sys

from gradsleuth import startup
from gradsleuth.cli import exits


def main() -> None:
    signal.signal(signal.SIGINT, exits.interrupted)  # Before the imports, which take a while.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # As in `gradsleuth check ... | head`.
    startup.collect_garbage_seldom()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        from gradsleuth.cli import commands

        commands.run(sys.argv[1:])
    except Exception as error:
        exits.crashed(error)
