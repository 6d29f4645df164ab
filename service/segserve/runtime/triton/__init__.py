"""The Triton runtime: its client side, and the models that run inside the server."""
