"""The errors that flowgauge shows to its users, each with a one-sentence message."""


class FlowgaugeError(Exception):
    """Something the user can put right."""


class InputError(FlowgaugeError, ValueError):
    """The data or an option is wrong, or asks for what this model cannot do."""


class ModelError(FlowgaugeError):
    """A model folder is absent, damaged or could not be written."""


def one_line(error: BaseException, last: bool = False) -> str:
    """The first line of an error's message, or the last, where tracebacks put the cause; else its type."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[-1 if last else 0].strip()
