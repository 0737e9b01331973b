"""Renders self-contained HTML pages: they open offline, run no script, and escape all text."""

import base64
import io
import math
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure


def render_template(template_name: str, **context: Any) -> str:
    """Render a template in `reports/templates/` with the variables in `context`."""
    return _environment.get_template(template_name).render(**context)


def encode_png(figure: Figure) -> bytes:
    """Encode `figure` as a PNG file."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def to_data_uri(image: Figure | bytes) -> str:
    """Encode a figure, or the bytes of a PNG file, as a data URI."""
    content = image if isinstance(image, bytes) else encode_png(image)
    return f"data:image/png;base64,{base64.b64encode(content).decode()}"


def format_value(value: object) -> str:
    """Format a table cell: three significant digits, or an integer with thousands separators."""
    match value:
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float() if not math.isnan(value):
            return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        case None | float():
            return "n/a"
    return str(value)


_environment = Environment(
    loader=PackageLoader("ghostfleet_assets.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.filters.update({"to_data_uri": to_data_uri, "format_value": format_value})
