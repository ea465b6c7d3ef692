"""Fill Numba's cache, each engine in a process of its own, so that no two test workers compile the same kernels."""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module

import bayesmix as bm

BRIEF = {"draws": 5, "tune": 5, "chains": 1, "random_state": 0, "progress": False}


def particles(X):
    bm.RecursiveMixture(n_particles=40, random_state=0, progress=False).fit(X).predict(X)


def gibbs(X):
    bm.BayesMixture(**BRIEF).fit(X)


def reversible_jump(X):
    bm.BayesMixture(sampler="rjmcmc", **BRIEF).fit(X.iloc[:, :1])


def pymc_kernels(X):
    import_module("bayesmix.models.symbolic.kernels")


def run(engine):
    warnings.simplefilter("ignore", bm.BayesmixWarning)
    engine(bm.datasets.load("faithful").head(40))


if __name__ == "__main__":
    with ProcessPoolExecutor(int(sys.argv[1])) as pool:
        list(pool.map(run, [gibbs, particles, reversible_jump, pymc_kernels]))
