"""The `crcx` command. It uses the public names of crcx only."""

import io
import os
import re
import sys
import warnings
from collections.abc import Sequence

from crcx._cli.arguments import parser
from crcx._cli.table import Notice

# The library names its arguments; here they are flags.
AS_FLAGS = re.compile(
    r"(?:FalseNegativeRate\()?\b(logits|cumulative|classes|order|ignore|delta|inequality|limit|clusters|positive|lower_is_better)=(?:True|\.\.\.\))?"
)


def _line(message: object) -> str:
    text = AS_FLAGS.sub(lambda found: "--" + found[1].replace("_", "-"), str(message)).replace(
        "--inequality'", "--inequality '"
    )
    return " ".join(text.split())


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        try:
            arguments.run(arguments)
            sys.stdout.flush()  # now, so that a reader that has gone is not met as Python exits
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return arguments.status
        except KeyboardInterrupt:
            return 130
        except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
            message = str(error) or "out of memory"
            if isinstance(error, OSError) and error.filename:
                message = f"{error.filename}: {error.strerror}"
            print(f"crcx: error: {_line(message)}", file=sys.stderr)
            return 1
    for warning in caught:
        if issubclass(warning.category, UserWarning):
            kind = "note" if issubclass(warning.category, Notice) else "warning"
            print(f"crcx: {kind}: {_line(warning.message)}", file=sys.stderr)
    return arguments.status
