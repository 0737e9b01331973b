"""The version check shared by every stored format."""

from pydantic import BaseModel

from ghostfleet_resources.errors import FormatVersionError


class _VersionHeader(BaseModel):
    format_version: int = 1


def require_supported_version(source: object, stored_version: int, supported_version: int) -> None:
    """Raise `FormatVersionError` if `source` has a newer format than `supported_version`."""
    if stored_version > supported_version:
        raise FormatVersionError(
            f"{source} has format version {stored_version}, and this ghostfleet reads up to "
            f"version {supported_version}. Upgrade ghostfleet to open it."
        )


def parse_versioned_json[Model: BaseModel](
    source: object, content: bytes, model: type[Model], supported_version: int
) -> Model:
    """Parse the JSON `content` of `source` as `model`, after checking its `format_version`.

    The version is read first, so that a newer format is not reported as corruption.

    Raises:
        FormatVersionError: If the format is newer than `supported_version`.
        pydantic.ValidationError: If `content` is not a valid `model`.
    """
    stored_version = _VersionHeader.model_validate_json(content).format_version
    require_supported_version(source, stored_version, supported_version)
    return model.model_validate_json(content)
