"""A tool and a reward for questions about dates. Neither imports anything of hone's."""

import datetime
import re
from typing import Any


def add_days(date: str, days: int) -> str:
    """Find the date some days after another.

    Args:
        date: The starting date, as YYYY-MM-DD.
        days: How many days later. A negative number goes back.
    """
    try:
        return str(datetime.date.fromisoformat(date) + datetime.timedelta(days))
    except OverflowError:
        raise ValueError("that is outside the years 1 to 9999") from None


def correct(messages: list[dict[str, Any]], example: dict[str, Any]) -> float:
    """1 if the reply's last date is the answer. A tool's result is not a reply."""
    if messages[-1]["role"] != "assistant":
        return 0.0
    dates = re.findall(r"\d{4}-\d\d-\d\d", messages[-1]["content"])
    return float(dates[-1:] == [example["answer"]])
