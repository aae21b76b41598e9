"""All that touches a network's weights."""
