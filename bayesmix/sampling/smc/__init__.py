"""Sequential Monte Carlo over allocations: the posterior and the evidence, a row at a time.

| Module | Job |
|---|---|
| `particles`, `resampling` | A weighted population of partitions, and how it is thinned |
| `partition_prior`, `sequence` | The prior odds of a new row's place; rows in order, in the kernels' form |
| `propagation`, `moves` | Compiled: take in new rows, and rejuvenate by the Gibbs sampler |
| `ordering`, `filter` | The order that rows are taken in, and one population's pass over them |
| `ties` | Partitions whose likelihood has no bound |
| `islands` | Independent populations side by side, whose spread is the Monte Carlo error |
| `densities`, `permanents`, `bridge` | A sharper evidence, by bridge sampling from posterior particles |
| `evidence` | The evidence of a whole model, by either method |
| `stream`, `draws`, `history` | The state between updates, posterior draws from it, and their summaries |
"""
