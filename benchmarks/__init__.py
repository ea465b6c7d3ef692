"""Speed, memory and accuracy beside peers. Run one as `python -m benchmarks.NAME`, on a quiet machine."""

import os

# Set before NumPy loads; R inherits them too.
for _variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[_variable] = "1"
