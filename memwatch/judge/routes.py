"""Whether one route, or one kind of task, accounts for a leak."""

from memwatch.model import Diagnosis
from memwatch.model.events import RouteGain

_ROUTE_SHARE_RANGE, _OTHER_ROUTES_SHARE = (0.5, 2.0), 0.2
"""A route is named if its growth is in this range of the leak's, and the others add this little.

The range is wide, because the quick reading after each request only estimates small objects.
"""
_FEWEST_ROUTE_READINGS = 5
"""The median of fewer requests may be a one-time cost."""


def task_with_the_line(routes: list[RouteGain], diagnosis: Diagnosis | None) -> str | None:
    """The task in whose own function the leak is allocated."""
    function = diagnosis.sites[0].function if diagnosis and diagnosis.sites else ""
    names = [each.route for each in routes if f".{each.route}".endswith(f".{function}")]
    return names[0] if function and len(names) == 1 and " " not in names[0] else None


def growing_route(
    routes: list[RouteGain], rate: float, diagnosis: Diagnosis | None = None
) -> str | None:
    """`rate` is the leak in bytes per request, over all routes."""
    # A task's arguments and result can still be alive at a reading, so its line is surer.
    if task := task_with_the_line(routes, diagnosis):
        return task
    requests = sum(route.requests for route in routes)
    if not requests or rate <= 0:
        return None
    if len(routes) == 1 and " " not in routes[0].route and not routes[0].measured:
        return routes[0].route  # tasks overlap and cannot be measured, but only this kind ran
    shares = {
        route.route: route.median_bytes * route.requests / requests / rate for route in routes
    }
    first = max(routes, key=lambda route: shares[route.route])
    share, (least, most) = shares.pop(first.route), _ROUTE_SHARE_RANGE
    others = sum(map(abs, shares.values()))
    is_clear = least <= share <= most and others <= _OTHER_ROUTES_SHARE * share
    has_enough = first.measured >= _FEWEST_ROUTE_READINGS
    return first.route if first.route and is_clear and has_enough else None
