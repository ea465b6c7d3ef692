"""Sequential Monte Carlo over allocations: the posterior and the evidence, a row at a time.

| Module | Job |
|---|---|
| `particles`, `partition_prior` | A weighted population of partitions; the prior odds of a new row's place |
| `boxes` | Compiled: weighted and exact draws of a row's empty cells and intervals |
| `propagation`, `moves` | Compiled: take in new rows, and rejuvenate by the Gibbs sampler |
| `filter` | One population's pass over the rows, and how far independent ones disagree |
| `densities`, `bridge` | A more precise evidence, by bridge sampling from posterior particles |
| `evidence` | The evidence of a whole model, by either method |
| `stream`, `draws` | The state between updates, and posterior draws from it |
"""
