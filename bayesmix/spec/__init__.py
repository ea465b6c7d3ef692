"""The model, stated once: all that the engines must agree on."""
