"""The command line."""

import io
import os
import sys
import warnings
from collections.abc import Sequence

from bayesimpute.cli.arguments import BAD_INPUT, INTERRUPTED, build_parser
from bayesimpute.errors import DataError


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        from bayesimpute.cli import commands  # Imports pandas, which --help does not need.

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
            code = getattr(commands, arguments.command)(arguments)
        sys.stdout.flush()
        return code
    except BrokenPipeError:
        # The reader, such as `head`, has gone. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (DataError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return BAD_INPUT
    except MemoryError:
        print("Error: Out of memory. Use fewer columns or a smaller -m.", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED
