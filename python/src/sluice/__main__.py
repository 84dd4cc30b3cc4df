"""Runs the sluice command that the package carries."""

import os
import signal
import sys

from ._library import NATIVE


def main() -> None:
    """Replaces this process with the command."""
    # Python ignores these signals, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    command = os.path.join(NATIVE, "sluice")
    os.execv(command, [command, *sys.argv[1:]])


if __name__ == "__main__":
    main()
