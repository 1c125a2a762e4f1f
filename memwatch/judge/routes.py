"""Whether one of a server's routes accounts for a leak."""

from memwatch.judge import thresholds
from memwatch.model.events import RouteGain


def growing_route(routes: list[RouteGain], rate: float) -> str | None:
    """`rate` is the leak in bytes per request, over all routes."""
    requests = sum(route.requests for route in routes)
    if not requests or rate <= 0:
        return None
    shares = {
        route.route: route.median_bytes * route.requests / requests / rate for route in routes
    }
    first = max(routes, key=lambda route: shares[route.route])
    share, (least, most) = shares.pop(first.route), thresholds.ROUTE_SHARE_RANGE
    others = sum(map(abs, shares.values()))
    is_clear = least <= share <= most and others <= thresholds.OTHER_ROUTES_SHARE * share
    has_enough = first.measured >= thresholds.FEWEST_ROUTE_READINGS
    return first.route if first.route and is_clear and has_enough else None
