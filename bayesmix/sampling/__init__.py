"""Monte Carlo engines, on Numba kernels."""
