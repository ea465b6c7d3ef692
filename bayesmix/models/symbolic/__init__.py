"""The mixture on PyTensor graphs: its distributions, the coordinates that NUTS moves in, and NUTS as an engine."""
