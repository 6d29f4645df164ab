"""A small network that looks closely at a rough outline of a door or drawer, and draws a better one."""
