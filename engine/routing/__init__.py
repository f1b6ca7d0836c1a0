"""Prefix routing: send a request where the least prefill and load await it."""

from engine.routing.prefix import Prefix, prefix_of
from engine.routing.router import Router, Ticket
from engine.routing.settings import RoutingSettings

__all__ = ["Prefix", "Router", "RoutingSettings", "Ticket", "prefix_of"]
