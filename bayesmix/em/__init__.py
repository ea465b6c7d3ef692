"""EM for Gaussian mixtures in plain NumPy, on batches of fits that share their number of components.

| Module | Job |
|---|---|
| `batch` | The arrays that a batch of fits consists of |
| `expectation`, `row_blocks`, `maximisation`, `loop` | The E-step, the M-step, and their accelerated iteration |
| `cases`, `training`, `distributed` | Rows in memory or on Dask, made ready for a search |
| `starts`, `multistart`, `spurious` | Where EM starts, which starts go on, and which maxima are refused |
| `search`, `fitting`, `table` | The search over K and type, the entry points, and the table of models |
| `refitting`, `latent_classes` | One model fitted to many bootstrap tables at once; checks of a categorical fit |
| `decision_directed`, `decision_monitoring` | Classification EM on a stream |
"""
