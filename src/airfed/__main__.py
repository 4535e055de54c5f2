"""The process of the command `airfed`."""

import sys

from airfed.cli.main import app
from airfed.cli.printing import INTERRUPTED, STOPPED, say
from airfed.core.processes import collect_garbage_seldom


def main() -> None:
    collect_garbage_seldom()
    try:
        app(prog_name="airfed")
    except KeyboardInterrupt:
        say(STOPPED)
        sys.exit(INTERRUPTED)


if __name__ == "__main__":
    main()
