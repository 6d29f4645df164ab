"""The torch modules that we export, one file a network."""
