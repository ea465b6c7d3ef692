"""Draw the README's picture: python -m benchmarks.readme_figure"""

from pathlib import Path

from matplotlib.figure import Figure

import bayesmix as bm
from benchmarks.shapes import make_shape

PATH = Path(__file__).parents[1] / "docs" / "images" / "groups.png"


def main() -> None:
    penguins = bm.compare(bm.datasets.load("penguins"), random_state=0)
    moons = bm.compare(make_shape("moons", 0)[0], random_state=0)
    figure = Figure((14, 3.9), layout="constrained")
    axes = figure.subplots(1, 3, width_ratios=(1.15, 1.15, 0.9))
    bm.plot.groups(penguins, columns=["bill_length_mm", "bill_depth_mm"], ax=axes[0])
    bm.plot.groups(moons, ax=axes[1])
    bm.plot.group_tree(moons, ax=axes[2])
    for ax, name, result in ((axes[0], "Penguins", penguins), (axes[1], "Two arcs", moons)):
        words = (
            f"{name}: {result.groups.n_groups} groups, with probability {result.groups.posterior.max():.2f}"
        )
        ax.set_title(words, loc="left", fontsize="medium")
        ax.get_legend().remove()
    PATH.parent.mkdir(exist_ok=True)
    figure.savefig(PATH, dpi=95, pil_kwargs={"optimize": True})
    print(f"{penguins.answer}\n{moons.answer}")
    print(f"Wrote {PATH.name}: {PATH.stat().st_size / 1000:.0f} kB (target: under 150).")


if __name__ == "__main__":
    main()
