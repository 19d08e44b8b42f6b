"""The `crcx` command."""

import errno
import io
import os
import sys
import warnings
from collections.abc import Sequence

from crcx import CalibrationWarning, InfeasibleError
from crcx._cli.arguments import parser
from crcx._cli.levels import with_one_alpha
from crcx._cli.loss_flags import as_flag
from crcx._cli.writing import check_outputs
from crcx_ext.kernels import SPELLING


def _spelled(argument: str) -> str:
    name, _, value = argument.partition("=")
    return as_flag(name) if value in ("", "True") else f"{as_flag(name)} {value}"


def _line(message: object) -> str:
    return " ".join(str(message).split())


def _reader_has_gone(error: Exception) -> bool:
    if sys.platform == "win32" and isinstance(error, OSError):  # which calls a closed pipe an invalid argument
        return error.errno == errno.EPIPE or (error.errno == errno.EINVAL and error.filename is None)
    return isinstance(error, BrokenPipeError)


def _message(error: Exception) -> str:
    message = f"out of memory. {error}" if isinstance(error, MemoryError) else str(error)
    if isinstance(error, OSError) and error.filename:
        message = f"{error.filename}: {error.strerror}"
    if isinstance(error, CalibrationWarning):
        message = f"under --strict: {message}"
    notes = getattr(error, "__notes__", None)
    return f"{message.rstrip('.')}. {' '.join(notes)}" if notes else message


def main(argv: Sequence[str] | None = None) -> int:
    arguments, unknown = parser().parse_known_args(with_one_alpha(sys.argv[1:] if argv is None else argv))
    if unknown:  # here, so that the message points to the command's own help
        arguments.refuse(f"unrecognized arguments: {' '.join(unknown)}")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        if arguments.strict:
            warnings.simplefilter("error", CalibrationWarning)
        spelling = SPELLING.set(_spelled)
        try:
            check_outputs(arguments)
            arguments.run(arguments)
            sys.stdout.flush()  # now, so that a reader that has gone is not met as Python exits
        except KeyboardInterrupt:
            return 130
        except (ValueError, TypeError, OSError, ImportError, MemoryError, CalibrationWarning) as error:
            if _reader_has_gone(error):
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                return arguments.status
            if isinstance(error, InfeasibleError):  # the first warning says why
                error.add_note(next((str(own.message) for own in caught if own.category is CalibrationWarning), ""))
            print(f"crcx: error: {_line(_message(error))}", file=sys.stderr)
            return 1
        finally:
            SPELLING.reset(spelling)
    for warning in caught:
        if issubclass(warning.category, UserWarning):
            print(f"crcx: warning: {_line(warning.message)}", file=sys.stderr)
    return arguments.status
