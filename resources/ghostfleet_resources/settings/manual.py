"""The generator of `docs/settings.md`, which reads the settings models so that the two agree."""

import inspect
from collections.abc import Iterator

from pydantic.fields import FieldInfo

from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.settings.section import Section
from ghostfleet_resources.settings.template import to_toml

COMMAND = "python -m ghostfleet_resources.settings.manual > docs/settings.md"
_INTRODUCTION = f"""\
<!-- Generated: {COMMAND} -->
# Settings

All settings of a workspace are in its `ghostfleet.toml`. `ghostfleet init` writes that file, and
takes any setting as an option such as `--set privacy.epsilon=2`. To change a setting later, edit
the file: each run reads it again. An unknown key is an error, and Dagster's run config cannot
override a setting. `ghostfleet run --set` overrides those of `[release]` for one run.
"""
_TABLE_HEADER = "| Setting | Default | Range | Meaning |\n|---|---|---|---|\n"
_CONSTRAINT_SYMBOLS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def render_manual() -> str:
    """Return the settings reference as Markdown."""
    return "\n".join([_INTRODUCTION, *_iter_markdown_blocks(Settings, "")])


def _iter_markdown_blocks(parent: type[Section], prefix: str) -> Iterator[str]:
    for name, field in parent.model_fields.items():
        if section := _get_section_type(field):
            yield f"## [{prefix}{name}]\n\n{inspect.getdoc(section)}\n"
            rows = [
                _format_row(setting_name, setting_field)
                for setting_name, setting_field in section.model_fields.items()
                if not _get_section_type(setting_field)
            ]
            if rows:
                yield _TABLE_HEADER + "".join(rows)
            yield from _iter_markdown_blocks(section, f"{prefix}{name}.")


def _get_section_type(field: FieldInfo) -> type[Section] | None:
    annotation = field.annotation
    return annotation if inspect.isclass(annotation) and issubclass(annotation, Section) else None


def _format_row(name: str, field: FieldInfo) -> str:
    if field.is_required():
        default = "required"
    else:
        default = "unset" if field.default is None else f"`{to_toml(field.default)}`"
    bounds = ", ".join(
        f"{symbol} {getattr(constraint, attribute):,}"
        for constraint in field.metadata
        for attribute, symbol in _CONSTRAINT_SYMBOLS.items()
        if hasattr(constraint, attribute)
    )
    description = " ".join((field.description or "").split()).replace("<", "&lt;")
    return f"| `{name}` | {default} | {bounds} | {description} |\n"


if __name__ == "__main__":
    print(render_manual(), end="")
