"""Factories for small maps, as the OpenStreetMap elements that Overpass returns and as OSM XML."""

from xml.etree import ElementTree


def make_grid_elements(size=3):
    """Return a grid of two-way residential streets, with nodes about 100 m apart.

    A node's id is `100 + 10 * row + column`.
    """
    indices = range(size)
    nodes = [
        make_node(100 + 10 * row + column, column, row) for row in indices for column in indices
    ]
    rows = [make_way(1 + row, [100 + 10 * row + column for column in indices]) for row in indices]
    columns = [
        make_way(21 + column, [100 + 10 * row + column for row in indices]) for column in indices
    ]
    return nodes + rows + columns


def make_node(osmid, east, north):
    """Return a node that is `east` and `north` thousandths of a degree from 10 E, 50 N."""
    return {"type": "node", "id": osmid, "lon": 10 + east / 1000, "lat": 50 + north / 1000}


def make_way(osmid, node_ids, highway="residential", **tags):
    return {"type": "way", "id": osmid, "nodes": node_ids, "tags": {"highway": highway, **tags}}


def make_restriction(from_way, via, to_way, tags=None):
    """Return a restriction, by default `no_left_turn`. `via` is a node id or a list of way ids."""
    vias = [("way", way) for way in via] if isinstance(via, list) else [("node", via)]
    members = [
        {"type": "way", "ref": from_way, "role": "from"},
        *({"type": kind, "ref": osmid, "role": "via"} for kind, osmid in vias),
        {"type": "way", "ref": to_way, "role": "to"},
    ]
    tags = {"type": "restriction", **(tags or {"restriction": "no_left_turn"})}
    return {"type": "relation", "id": 1000 * from_way + to_way, "members": members, "tags": tags}


def format_osm_xml(elements):
    root = ElementTree.Element("osm", version="0.6")
    for element in elements:
        attributes = {key: str(element[key]) for key in ("id", "lon", "lat") if key in element}
        child = ElementTree.SubElement(root, element["type"], attributes)
        for node_id in element.get("nodes", []):
            ElementTree.SubElement(child, "nd", ref=str(node_id))
        for member in element.get("members", []):
            ElementTree.SubElement(child, "member", member | {"ref": str(member["ref"])})
        for key, value in element.get("tags", {}).items():
            ElementTree.SubElement(child, "tag", k=key, v=value)
    return ElementTree.tostring(root)
