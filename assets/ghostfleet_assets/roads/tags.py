"""Interpretation of OpenStreetMap tags for a taxi: access, direction, road class and speed."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Literal

from ghostfleet_assets.core.network import ROAD_CLASSES

_DEFAULT_SPEED_KPH = dict(zip(ROAD_CLASSES, (90, 70, 50, 45, 40, 30, 20), strict=True))
_ROAD_CLASS_BY_HIGHWAY = {
    **{name: name for name in ROAD_CLASSES[:-1]},
    **{f"{name}_link": name for name in ROAD_CLASSES[:-1]},
    "unclassified": "residential",
    "living_street": "other",
    "road": "other",
    "service": "other",
}
ROAD_HIGHWAYS = tuple(_ROAD_CLASS_BY_HIGHWAY)
"""The `highway` values that are open to taxis by default."""
RESTRICTED_HIGHWAYS = ("busway", "pedestrian", "track", "path", "footway", "cycleway")
"""The `highway` values that are closed to taxis, unless a key in `MOTOR_MODES` grants access."""
_NON_ROAD_HIGHWAYS = (
    *("abandoned", "bridleway", "bus_guideway", "bus_stop", "construction", "corridor", "crossing"),
    *("disused", "elevator", "emergency_bay", "escalator", "escape", "no", "planned", "platform"),
    *("proposed", "raceway", "razed", "rest_area", "services", "steps", "via_ferrata"),
)
_KNOWN_HIGHWAYS = frozenset((*ROAD_HIGHWAYS, *RESTRICTED_HIGHWAYS, *_NON_ROAD_HIGHWAYS))
_RESTRICTED_SERVICES = {"driveway", "parking", "parking_aisle", "emergency_access", "private"}

_TAXI_MODES = ("taxi", "psv")
MOTOR_MODES = (*_TAXI_MODES, "motorcar", "motor_vehicle")
# OSM's hierarchy of transport modes. The most specific key comes first, and takes precedence.
_MODES = (*MOTOR_MODES, "vehicle", "access")
_DENIED_ACCESS_VALUES = frozenset(
    ("no", "private", "agricultural", "forestry", "emergency", "military", "delivery", "bus")
)
_GRANTED_ACCESS_VALUES = frozenset(("yes", "designated", "permissive", "destination", "official"))
# Other barriers, such as gates and toll booths, can be passed unless access tags close them.
_BLOCKING_BARRIERS = frozenset(
    (
        *("block", "bollard", "bus_trap", "chain", "cycle_barrier", "debris", "fence", "log"),
        *("full-height_turnstile", "guard_rail", "jersey_barrier", "kissing_gate", "planter"),
        *("motorcycle_barrier", "stile", "sump_buster", "turnstile", "wall"),
    )
)
TWO_WAY_VALUES = ("no", "false", "0")
_FORWARD_VALUES = ("yes", "true", "1")
BACKWARD_VALUES = ("-1", "reverse")
_KPH_PER_MPH = 1.609344
# Excludes values such as `no_right_turn_on_red`, which ban no maneuver.
_RESTRICTION_PATTERN = re.compile(r"(no|only)_((left|right|u)_turn|straight_on)|no_(entry|exit)")
_TIME_CONDITION_KEYS = frozenset(("day_on", "day_off", "hour_on", "hour_off", "time"))

type RestrictionKind = Literal["no", "only", "conditional", "not_for_taxis"]


def get_allowed_directions(tags: Mapping[str, str]) -> tuple[bool, bool]:
    """Return whether a taxi may drive a way forward (in node order), and whether backward.

    Conditional restrictions, such as by time of day, are ignored.
    """
    highways = _split_values(tags.get("highway", "road"))
    is_road = any(highway in _ROAD_CLASS_BY_HIGHWAY for highway in highways)
    if tags.get("area") == "yes" or not (is_road or set(highways) & set(RESTRICTED_HIGHWAYS)):
        return False, False
    granting_modes: tuple[str, ...] | None = None
    if not is_road:
        granting_modes = MOTOR_MODES
    elif tags.get("service") in _RESTRICTED_SERVICES:
        granting_modes = _TAXI_MODES
    forward, backward = (
        _has_access(tags, direction, granting_modes) and not _is_wrong_way(tags, direction)
        for direction in ("forward", "backward")
    )
    return forward, backward


def is_closed_barrier(tags: Mapping[str, str]) -> bool:
    """Return whether a node with these tags is a barrier that a taxi cannot pass."""
    if tags.get("barrier", "no") == "no":
        return False
    if access := next((tags[mode] for mode in _MODES if mode in tags), None):
        return _is_denied(access)
    is_blocking = tags["barrier"] in _BLOCKING_BARRIERS and tags.get("bollard") != "rising"
    return is_blocking or tags.get("locked") == "yes"


def classify_restriction(tags: Mapping[str, str]) -> RestrictionKind:
    """Return how a restriction relation applies to taxis. The most specific mode decides.

    A restriction that is in force only at some times, or is lifted at some, is `conditional`.
    """
    type_mode = tags.get("type", "").partition(":")[2]
    if type_mode and type_mode not in _MODES:
        return "not_for_taxis"
    exempt_modes = _split_values(tags.get("except", "").lower())
    is_conditional = not _TIME_CONDITION_KEYS.isdisjoint(tags)
    for mode in _MODES:
        key = "restriction" if mode == "access" else f"restriction:{mode}"
        if mode in exempt_modes:
            break
        value, condition = tags.get(key), tags.get(f"{key}:conditional")
        # A condition that repeats the unconditional value changes nothing.
        is_conditional |= condition is not None and condition.partition("@")[0].strip() != value
        if value is None:
            continue
        if is_conditional or "@" in value:
            return "conditional"
        if not _RESTRICTION_PATTERN.fullmatch(value := value.strip().lower()):
            break
        return "only" if value.startswith("only") else "no"
    return "conditional" if is_conditional else "not_for_taxis"


def is_known_highway(highway: str) -> bool:
    """Return whether `highway` is one of OpenStreetMap's values, or a list that contains one."""
    return not _KNOWN_HIGHWAYS.isdisjoint(_split_values(highway))


def _has_access(
    tags: Mapping[str, str], direction: str, granting_modes: tuple[str, ...] | None
) -> bool:
    """Apply the most specific access tag. Only `granting_modes`, if given, can open the way."""
    for mode in granting_modes or _MODES:
        if access := tags.get(f"{mode}:{direction}") or tags.get(mode):
            return _is_granted(access) if granting_modes else not _is_denied(access)
    return not granting_modes


def _is_wrong_way(tags: Mapping[str, str], direction: str) -> bool:
    """Apply the most specific `oneway` tag. A tag such as `psv:backward=yes` is an exception."""
    opposite_values = BACKWARD_VALUES if direction == "forward" else _FORWARD_VALUES
    for mode in _MODES[:-1]:
        if oneway := tags.get(f"oneway:{mode}"):
            return oneway in opposite_values
        if _is_granted(tags.get(f"{mode}:{direction}", "")):
            return False
    is_implied = (
        tags.get("junction") in ("roundabout", "circular") or tags.get("highway") == "motorway"
    )
    return tags.get("oneway", "yes" if is_implied else "no") in opposite_values


def _is_denied(access: str) -> bool:
    return _DENIED_ACCESS_VALUES.issuperset(_split_values(access))


def _is_granted(access: str) -> bool:
    return not _GRANTED_ACCESS_VALUES.isdisjoint(_split_values(access))


def get_class_and_speed(tags: Mapping[str, str]) -> tuple[int, float]:
    """Return a way's index in `ROAD_CLASSES`, and its free-flow speed in meters per second."""
    return _parse_class_and_speed(tags.get("highway", "road"), tags.get("maxspeed", ""))


@cache
def _parse_class_and_speed(highway: str, maxspeed: str) -> tuple[int, float]:
    road_classes = (_ROAD_CLASS_BY_HIGHWAY.get(value, "other") for value in _split_values(highway))
    road_class = min(road_classes, key=ROAD_CLASSES.index)
    limits_kph = [
        float(number) * (_KPH_PER_MPH if is_mph else 1)
        for number, is_mph in re.findall(r"(\d+(?:\.\d+)?) ?(mph)?", maxspeed)
        if 5 <= float(number) <= 150
    ]
    speed_kph = sum(limits_kph) / len(limits_kph) if limits_kph else _DEFAULT_SPEED_KPH[road_class]
    return ROAD_CLASSES.index(road_class), speed_kph / 3.6


@cache
def _split_values(tag_value: str) -> list[str]:
    """Split a tag's value. OSMnx stores a list on an edge that it merged from several ways."""
    return re.findall(r"\w+", tag_value)
