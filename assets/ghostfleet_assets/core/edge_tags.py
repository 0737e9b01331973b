"""The OpenStreetMap way ids, name and highway tag of each edge of a road network."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, NamedTuple, Self

import numpy as np
import pyarrow as pa

from ghostfleet_assets.core import ragged
from ghostfleet_assets.core.arrays import Ints, StoredKey

TAG_SCHEMA = pa.schema(
    [("osm_way_ids", pa.list_(pa.int64())), ("name", pa.string()), ("highway", pa.string())]
)


class WayTags(NamedTuple):
    """The ids and tag values of the ways that form one edge. An empty value is missing."""

    way_ids: tuple[int, ...]
    names: tuple[str, ...]
    highways: tuple[str, ...]


@dataclass(frozen=True)
class _TextColumn:
    """Strings as ragged UTF-8 bytes. NumPy's text type would pad each to the longest."""

    offsets: Annotated[Ints, StoredKey("offsets")]
    utf8: Annotated[Ints, StoredKey("utf8")]

    @classmethod
    def from_values(cls, rows: Iterable[tuple[str, ...]]) -> Self:
        """Join each row's distinct values with semicolons, as OpenStreetMap does."""
        texts = [";".join(sorted(set(row) - {""})).encode(errors="replace") for row in rows]
        offsets = ragged.sizes_to_offsets(np.array([len(text) for text in texts]))
        return cls(offsets, np.frombuffer(b"".join(texts), np.uint8))

    def to_list(self) -> list[str | None]:
        """Decode each row, or return None for an empty one."""
        content, offsets = self.utf8.tobytes(), self.offsets.tolist()
        return [content[start:stop].decode() or None for start, stop in pairwise(offsets)]


@dataclass(frozen=True)
class EdgeTags:
    """The tags of every edge.

    Attributes:
        way_offsets: The ways of edge e are `way_ids[way_offsets[e]:way_offsets[e + 1]]`.
        way_ids: In driving order if the map is OpenStreetMap data, and in its own order otherwise.
        names: Each edge's `name`, which is arbitrary text from the map.
        highways: Each edge's `highway`, likewise.
    """

    way_offsets: Annotated[Ints, StoredKey("way_offsets")]
    way_ids: Annotated[Ints, StoredKey("way_ids")]
    names: Annotated[_TextColumn, StoredKey("names")]
    highways: Annotated[_TextColumn, StoredKey("highways")]

    @classmethod
    def from_rows(cls, rows: Sequence[WayTags]) -> Self:
        """Convert one `WayTags` per edge to arrays."""
        return cls(
            way_offsets=ragged.sizes_to_offsets(np.array([len(row.way_ids) for row in rows])),
            way_ids=np.array([way_id for row in rows for way_id in row.way_ids], np.int64),
            names=_TextColumn.from_values(row.names for row in rows),
            highways=_TextColumn.from_values(row.highways for row in rows),
        )

    def to_table(self) -> pa.Table:
        """Return one row per edge, in `TAG_SCHEMA`. A value that the map lacks is null."""
        is_missing = pa.array(np.diff(self.way_offsets) == 0)
        way_ids = pa.ListArray.from_arrays(self.way_offsets, self.way_ids, mask=is_missing)
        return pa.table([way_ids, self.names.to_list(), self.highways.to_list()], schema=TAG_SCHEMA)
