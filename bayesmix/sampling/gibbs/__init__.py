"""The default sampler: Gibbs updates, and jumps between partitions, counts and covariance structures.

| Module | Job |
|---|---|
| `arrays`, `setup`, `starts` | What the kernels work on, how a specification becomes that, and where chains begin |
| `conjugate`, `counts`, `conditionals`, `categorical` | Given a partition: its statistics, K and the parameters |
| `allocation`, `latent` | The partition, and any values that are not exactly known, given the parameters |
| `jumps`, `moment_jumps`, `structures` | Moves on the partition alone, on the parameters alone, and between types |
| `sweep`, `sampler`, `records`, `distributed` | The list of moves; chains and their draws, also over a Dask array |
"""
