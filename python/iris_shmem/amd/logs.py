"""The logger "iris", as AMD's programs find it."""

import logging


class IrisFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        text, known = record.getMessage(), vars(record)
        place = f"[Iris] [{known.get('iris_rank', '?')}/{known.get('iris_num_ranks', '?')}] "
        module = f"[{record.module}] " if known.get("iris_internal") else ""
        time = self.formatTime(record, "%H:%M:%S")
        return f"{time} {record.levelname:5} {place}{module}{text.removeprefix(place)}"


logger = logging.getLogger("iris")
logger.setLevel(logging.INFO)
_handler = logging.StreamHandler()
_handler.setFormatter(IrisFormatter())
logger.addHandler(_handler)


def set_logger_level(level: int | str) -> None:
    logger.setLevel(level)
