"""The errors that users can cause. Anything else that escapes twc is a bug in twc."""


class Error(Exception):
    """Something that the user can put right; the message names the cause and the place."""


class UnsupportedError(Error):
    """Valid input that twc cannot compile."""


class VerificationError(Error):
    """IR that breaks a rule of its dialect."""


class TargetError(Error):
    """An invalid target description, or a machine too small for the program."""


class ExecutionError(Error):
    """A running program made a bad access, divided by zero or was stopped."""
