"""The logger behind Iris.info() and its kin."""

import logging
import sys


class _FallbackHandler(logging.Handler):
    """Writes to standard error until the program sets up logging of its own."""

    def emit(self, record: logging.LogRecord) -> None:
        if len(logger.handlers) == 1 and not logging.root.handlers:
            sys.stderr.write(self.format(record) + "\n")  # one write, so ranks do not interleave


logger = logging.getLogger("iris_shmem")
logger.addHandler(_FallbackHandler())
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)


def set_logger_level(level: int | str) -> None:
    """For the log calls of a context. IRIS_LOG governs the library's own messages."""
    logger.setLevel(level)
