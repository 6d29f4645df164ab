"""The jobs behind the routes, written once against `Runtime`."""
