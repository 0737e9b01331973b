"""The denoiser's conditioning inputs: road tokens along the route, and trip attributes."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ghostfleet_assets.core.arrays import Floats
from ghostfleet_assets.core.network import ROAD_CLASSES, RoadNetwork
from ghostfleet_assets.core.plans import TripPlans
from ghostfleet_assets.core.trips import compute_norms
from ghostfleet_assets.prior.model.axes import build_time_axes, get_week_hour

ROAD_TOKEN_COUNT = 16
ROAD_FEATURE_COUNT = len(ROAD_CLASSES) + 7
ATTRIBUTE_COUNT = 11


class Condition(NamedTuple):
    """The conditioning tensors of a batch.

    Road tokens are evenly spaced in the route's typical travel time.

    Attributes:
        edge_ids: The edge of each road token, shape `(trip, road_token)`.
        road_features: Shape `(trip, road_token, ROAD_FEATURE_COUNT)`.
        route_xy: Token positions in meters from the origin, shape `(trip, road_token, 2)`.
        nominal_mps: The speed at each token if typical travel times are scaled uniformly to the
            trip's duration, shape `(trip, road_token)`.
        mean_step_ratio: The planned mean time step over the sampling interval, shape `(trip,)`.
        departure_slot: The departure's time slot, shape `(trip,)`.
        attributes: Continuous trip attributes, shape `(trip, ATTRIBUTE_COUNT)`.
        mask: False at padded positions, shape `(trip, position)`.
    """

    edge_ids: Tensor
    road_features: Tensor
    route_xy: Tensor
    nominal_mps: Tensor
    mean_step_ratio: Tensor
    departure_slot: Tensor
    attributes: Tensor
    mask: Tensor


@dataclass(frozen=True)
class ConditionBuilder:
    """Builds conditions. All normalization comes from the map or the prior, never from real trips.

    Attributes:
        network: The public road network.
        edge_seconds: The prior's typical travel time of each edge, shape `(edge_count,)`.
        interval_s: The feed's sampling interval.
    """

    network: RoadNetwork
    edge_seconds: Floats
    interval_s: float

    def __call__(self, plans: TripPlans, sequence_length: int) -> Condition:
        """Return the condition of `plans` in host memory, padded to `sequence_length`."""
        trip_count, network = len(plans), self.network
        offsets = np.arange(trip_count + 1) * ROAD_TOKEN_COUNT
        time_fractions = np.tile(np.linspace(0, 1, ROAD_TOKEN_COUNT), trip_count)
        edges, edge_fractions, along_m = plans.route_spans.interpolate_positions(
            network, self.edge_seconds, offsets, time_fractions
        )
        xy, heading = network.locate_on_edges(edges, edge_fractions * network.edge_length_m[edges])
        edge_ids = edges.reshape(trip_count, ROAD_TOKEN_COUNT)
        xy, heading = (array.reshape(trip_count, ROAD_TOKEN_COUNT, 2) for array in (xy, heading))
        heading_change = 1 - (heading * np.roll(heading, 1, axis=1)).sum(axis=2, keepdims=True)
        heading_change[:, 0] = 0
        token_spacing_s = plans.duration_s[:, None] / (ROAD_TOKEN_COUNT - 1)
        nominal_mps = np.gradient(along_m.reshape(trip_count, -1), axis=1) / token_spacing_s
        road_features = [
            self._edge_features[edge_ids],
            heading_change,
            2 * time_fractions.reshape(heading_change.shape) - 1,
        ]
        arrays = (
            edge_ids.astype(np.int64),
            np.concatenate(road_features, axis=2, dtype=np.float32),
            (xy - xy[:, :1]).astype(np.float32),
            nominal_mps.astype(np.float32),
            (plans.duration_s / plans.step_counts / self.interval_s).astype(np.float32),
            build_time_axes(get_week_hour(plans.departure_s))["slot"].bin_indices,
            self._compute_attributes(plans, xy[:, 0], xy[:, -1]).clip(-6, 6).astype(np.float32),
            np.arange(sequence_length) < plans.step_counts[:, None],
        )
        return Condition._make(map(torch.from_numpy, arrays))

    def _compute_attributes(
        self, plans: TripPlans, origin_xy: Floats, destination_xy: Floats
    ) -> Floats:
        """Return DP-RNTraj's continuous attributes, and ratios that a small network misses."""
        distance_m = plans.route_spans.distance_m.clip(10)
        typical_duration_s = plans.route_spans.sum_edge_weights(
            self.network, self.edge_seconds
        ).clip(1)
        displacement_m = destination_xy - origin_xy
        return np.column_stack(
            [
                2 * np.log(distance_m / plans.duration_s / 6),
                np.log(distance_m / 3000),
                displacement_m / distance_m[:, None],
                self._standardize_xy(destination_xy),
                2 * np.log(distance_m / plans.step_counts / (6 * self.interval_s)),
                3 * np.log(plans.duration_s / typical_duration_s),
                np.arcsinh(np.log(plans.duration_s / plans.step_counts / self.interval_s) / 0.08),
                6 / plans.step_counts - 1,
                np.log(distance_m / compute_norms(displacement_m).clip(50)),
            ]
        )

    @cached_property
    def _edge_features(self) -> Floats:
        """Road class, typical speed, congestion, length and position of each edge."""
        network = self.network
        return np.column_stack(
            [
                np.eye(len(ROAD_CLASSES))[network.edge_class],
                2 * np.log(network.edge_length_m / self.edge_seconds / 6),
                2 * np.log(self.edge_seconds / network.edge_free_flow_s / 2),
                np.log(network.edge_length_m / 100),
                self._standardize_xy(network.node_xy[network.edge_tail]),
            ]
        ).astype(np.float32)

    @cached_property
    def _node_mean_and_std(self) -> tuple[Floats, Floats]:
        return self.network.node_xy.mean(axis=0), self.network.node_xy.std(axis=0)

    def _standardize_xy(self, xy: Floats) -> Floats:
        mean, std = self._node_mean_and_std
        return (xy - mean) / std
