"""EM for Gaussian mixtures in plain NumPy, on batches of fits that share their number of components.

| Module | Job |
|---|---|
| `batch` | The arrays that a batch of fits consists of |
| `expectation`, `row_blocks`, `inexact` | The E-step: parameters → sufficient statistics |
| `maximisation`, `covariances`, `orientation` | The M-step: sufficient statistics → parameters |
| `loop` | Accelerated iteration and its stopping rule |
| `spurious` | Which maxima and which candidates are refused |
| `cases`, `training`, `distributed` | Rows in memory or on Dask, made ready for a search |
| `starts`, `splits`, `multistart` | Where EM starts, and which starts go on |
| `search`, `criteria`, `fitting` | The search over K and type, and the engine's entry points |
| `replicates`, `refitting` | One model fitted to many bootstrap tables at once |
| `mixture`, `table`, `assignment` | From a specification to its table of models, and each row's component |
"""
