"""Settings that identify the publisher to the recipients of a release."""

from pydantic import AliasChoices, Field

from ghostfleet_resources.settings.section import Section


class PublisherSettings(Section):
    """Who publishes the releases, and on what terms. Each manifest and datasheet shows it."""

    name: str | None = Field(None, pattern=r"\S", max_length=200)
    """The organization that is responsible for the releases."""
    contact: str | None = Field(None, pattern=r"\S", max_length=500)
    """Where a recipient or a data subject can reach it, such as an email address."""
    license: str | None = Field(
        None, pattern=r"\S", max_length=2000, validation_alias=AliasChoices("license", "licence")
    )
    """The terms of use, such as "ODbL-1.0" or the name of an agreement. Also spelled `licence`.
    The roads remain under OpenStreetMap's license."""
    purpose: str | None = Field(None, pattern=r"\S", max_length=2000)
    """What the releases are published for."""
