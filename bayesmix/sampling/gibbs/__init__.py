"""The default sampler: Gibbs updates, and jumps with the parameters integrated out.

| Module | Job |
|---|---|
| `arrays`, `setup`, `starts` | What the kernels work on, how a specification becomes that, and where chains begin |
| `statistics`, `conjugate`, `counts` | Given a partition: sufficient statistics, conjugate posteriors, and K |
| `jumps`, `scan` | Moves on the partition alone: split, merge, reshuffle, relocate, swap, and one row at a time |
| `conditionals`, `independent`, `allocation` | Parameters given the partition, and the partition given parameters |
| `sweep`, `loop` | The list of moves, and the compiled loop that makes and records them |
| `sampler`, `records` | Chains, and their draws |
| `distributed` | The same updates over a Dask array |
"""
