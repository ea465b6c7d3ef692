"""The default sampler: Gibbs updates, and jumps with the parameters integrated out.

| Module | Job |
|---|---|
| `arrays`, `setup`, `starts` | What the kernels work on, how a problem becomes that, and where chains begin |
| `urn`, `counts` | Conjugate posteriors given a partition, and the prior on partitions |
| `jumps`, `scan` | Moves on the partition alone: split, merge, reshuffle, relocate, swap, and one row at a time |
| `conditionals`, `allocation` | Parameters given the partition, and the partition given parameters |
| `sweep`, `sampler`, `records` | The compiled loop, its chains, and their draws |
| `distributed` | The same updates over a Dask array |
"""
