"""EM for Gaussian mixtures in plain NumPy, on batches of fits that share their number of components.

| Module | Job |
|---|---|
| `batch` | The arrays that a batch of fits consists of |
| `expectation`, `row_blocks` | The E-step: parameters → sufficient statistics |
| `maximisation`, `covariances`, `orientation` | The M-step: sufficient statistics → parameters |
| `loop` | Accelerated iteration and its stopping rule |
| `spurious` | Which maxima and which candidates are refused |
| `starts`, `splits`, `racing` | Where EM starts, and which starts go on |
| `posing`, `sources`, `task` | From arguments, and rows in memory or on Dask, to what a search works on |
| `search`, `criteria`, `fitting` | The search over K and type, and the engine's entry points |
| `table`, `assignment` | The models that a search leaves, and each row's component |
"""
