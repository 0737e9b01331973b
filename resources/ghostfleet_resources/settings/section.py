"""The base class of every table in `ghostfleet.toml`."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """An immutable table of settings that rejects unknown keys.

    Class and field docstrings are user-facing: they become the comments in `ghostfleet.toml` and
    the text of `docs/settings.md`.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )
