"""Categorical columns: their counts, their Dirichlet-multinomial terms for the collapsed moves, and their draws.

The last place of a column's counts holds their total. With no such columns every loop here is empty.
"""

import math

import numpy as np

from bayesmix.core.compiled import inlined_step, move, step
from bayesmix.sampling.gibbs.arrays import Model, Observations, Slots, State
from bayesmix.sampling.linalg import draw_gamma


@step
def count_categories(rows: Observations, state: State) -> None:
    counts = state.category_counts
    for slot in range(len(counts)):
        for column in range(counts.shape[1]):
            for level in range(counts.shape[2]):
                counts[slot, column, level] = 0
    for column in range(counts.shape[1]):
        for row in range(len(state.labels)):
            if rows.codes[row, column] >= 0:
                counts[state.labels[row], column, rows.codes[row, column]] += 1
                counts[state.labels[row], column, -1] += 1


@step
def arrange_categories(state: State, slot: int, one: int, other: int) -> None:
    """Give a slot the rows that the labels put in up to two others. −1 is none."""
    counts, moved = state.category_counts, state.scratch.category_counts
    for column in range(counts.shape[1]):
        for level in range(counts.shape[2]):
            first = counts[one, column, level] if one >= 0 else 0
            moved[slot, column, level] = first + (counts[other, column, level] if other >= 0 else 0)


@inlined_step
def move_categories(rows: Observations, state: State, row: int, slot: int, sign: int) -> None:
    """Add a row to a slot (`sign` 1) or take it out (−1)."""
    for column in range(rows.codes.shape[1]):
        if rows.codes[row, column] >= 0:
            state.scratch.category_counts[slot, column, rows.codes[row, column]] += sign
            state.scratch.category_counts[slot, column, -1] += sign


@inlined_step
def log_category_predictive(slots: Slots, rows: Observations, state: State, row: int, slot: int) -> float:
    """The log probability of a row's categories given the rows in a slot."""
    moved, mass, logged, product = state.scratch.category_counts, slots.category_mass, 0.0, 1.0
    for column in range(rows.codes.shape[1]):
        level = rows.codes[row, column]
        if level >= 0:
            total = moved[slot, column, -1] + mass * slots.n_categories[column]
            product *= (moved[slot, column, level] + mass) / total
            if product < 1e-200:
                logged, product = logged + math.log(product), 1.0
    return logged + math.log(product) if product < 1 else logged


@step
def log_category_factor(slots: Slots, state: State, slot: int) -> float:
    """The categories' part of a slot's log marginal likelihood."""
    moved, mass, total = state.scratch.category_counts, slots.category_mass, 0.0
    for column in range(len(slots.n_categories)):
        size = slots.n_categories[column]
        total += math.lgamma(mass * size) - math.lgamma(mass * size + moved[slot, column, -1])
        for level in range(size):
            total += math.lgamma(mass + moved[slot, column, level]) - math.lgamma(mass)
    return total


@inlined_step
def log_category_likelihood(rows: Observations, state: State, row: int, slot: int) -> float:
    """The log probability of a row's categories under a slot's parameters."""
    total = 0.0
    for column in range(rows.codes.shape[1]):
        if rows.codes[row, column] >= 0:
            total += state.parameters.log_probabilities[slot, column, rows.codes[row, column]]
    return total


@move
def draw_category_probabilities(
    model: Model, rows: Observations, state: State, rng: np.random.Generator
) -> None:
    slots, logs = model.slots, state.parameters.log_probabilities
    for slot in range(len(logs)):
        for column in range(len(slots.n_categories) if state.parameters.active[slot] else 0):
            total = 0.0
            for level in range(slots.n_categories[column]):
                drawn = draw_gamma(slots.category_mass + state.category_counts[slot, column, level], rng)
                logs[slot, column, level], total = drawn, total + drawn
            for level in range(slots.n_categories[column]):
                logs[slot, column, level] = math.log(logs[slot, column, level] / total)
