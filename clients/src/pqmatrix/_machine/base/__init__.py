"""What every layer shares and that holds no state: flows, wire formats, limits and policies."""
