"""Which twc this process runs."""

import time

VERSION = "0.2.0"

IMPORTED_AT = time.time_ns()
"""A source file that changed after this may differ from the code that runs."""
