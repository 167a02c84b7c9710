"""Agents that work for other agents."""

import greenroom


def child_tool(name, **options):
    return greenroom.SubAgent(options, name=name, description="Ask a helper.")
