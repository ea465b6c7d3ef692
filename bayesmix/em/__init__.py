"""EM for Gaussian mixtures in plain NumPy, on batches of fits that share their number of components.

| Module | Job |
|---|---|
| `batch` | The arrays that a batch of fits consists of |
| `expectation`, `row_blocks` | The E-step: parameters → sufficient statistics |
| `maximisation`, `covariances`, `orientation` | The M-step: sufficient statistics → parameters |
| `loop` | Accelerated iteration and its stopping rule |
| `spurious` | Which maxima and which candidates are refused |
| `starts`, `search`, `fitting` | Where EM starts, the search over K and type, and its entry points |
| `distributed` | The E-step over a Dask array |
"""
