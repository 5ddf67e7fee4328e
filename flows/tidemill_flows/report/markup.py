"""Filling in the templates. They escape every name, so that users' text stays text."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tidemill import wording


def render(template: str, **contents: Any) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else wording.plain(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "count": "{:,.0f}".format,
        "score": "{:.3f}".format,
        "time": lambda iso: f"{iso[:16].replace('T', ' ')} UTC",
    }
    return environment.get_template(template).render(**contents, wording=wording)


def as_markdown(html: str) -> str:
    """Markdown that is one block of HTML. Inside such a block, no name can become a link or a picture."""
    # A blank line would end the block, also one inside a name.
    return f"<div>{' '.join(html.split())}</div>"
