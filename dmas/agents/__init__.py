"""Proxy agents and service agents, and the parts that are passed to them."""
