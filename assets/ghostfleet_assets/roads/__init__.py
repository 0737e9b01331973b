"""The road network stage: from a map file or a download to the `road_network` artifact.

`graphml` and `osm` read a file into an `EdgeList`, `edge_list` converts that to a `RoadNetwork`,
`restrictions` bans its illegal turns, and `store` saves it. The map is public, and nothing in this
package reads the fleet's data.
"""
