"""The process of the command `airfed`."""

import contextlib
import sys

from airfed.cli.main import app
from airfed.cli.printing import INTERRUPTED, STOPPED, say
from airfed.core.processes import collect_garbage_seldom
from airfed.report import painters


def main() -> None:
    collect_garbage_seldom()
    ends_in_a_report = sys.argv[1:2] == ["run"] and "--help" not in sys.argv
    try:
        with painters.at_hand() if ends_in_a_report else contextlib.nullcontext():
            app(prog_name="airfed")
    except KeyboardInterrupt:
        say(STOPPED)
        sys.exit(INTERRUPTED)


if __name__ == "__main__":
    main()
