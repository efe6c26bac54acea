"""Search spaces: the parameter types, and the mapping between configurations and points of the unit cube."""

from loglip_core.space.choice import Choice
from loglip_core.space.parameter import RESOLUTION, Array, Condition, Interval, Mask, Parameter
from loglip_core.space.ranges import Float, Int
from loglip_core.space.region import Region
from loglip_core.space.space import Params, Point, Space
from loglip_core.space.tree import Tree
from loglip_core.space.values import Value, decode_value, encode_value

__all__ = [
    "RESOLUTION",
    "Array",
    "Choice",
    "Condition",
    "Float",
    "Int",
    "Interval",
    "Mask",
    "Parameter",
    "Params",
    "Point",
    "Region",
    "Space",
    "Tree",
    "Value",
    "decode_value",
    "encode_value",
]
