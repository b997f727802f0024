"""The self-contained page that `jaxctrl tune` writes."""

import json
from pathlib import Path
from typing import Any

from jaxctrl.support.atomic import write_atomically

_TEMPLATE = Path(__file__).with_suffix(".html")


def write_page(path: Path, data: dict[str, Any]) -> None:
    # With no `<`, no text can close the element that holds the data. The page shows it through textContent alone.
    inert = json.dumps(data).replace("<", "\\u003c")
    write_atomically(path, _TEMPLATE.read_text(encoding="utf-8").replace('"DATA"', inert).encode())
