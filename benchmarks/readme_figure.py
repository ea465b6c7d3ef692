"""Draw the README's picture: python -m benchmarks.readme_figure"""

from pathlib import Path

from matplotlib.figure import Figure

import bayesmix as bm

PATH = Path(__file__).parents[1] / "docs" / "images" / "penguins.png"


def main() -> None:
    result = bm.compare(bm.datasets.load("penguins"), random_state=0)
    figure = Figure((13, 3.9), layout="constrained")
    figure.get_layout_engine().set(wspace=0.05)
    axes = figure.subplots(1, 3, width_ratios=(1.1, 1, 1.15))
    bm.plot.bic_and_posterior(result, ax=axes[:2])
    bm.plot.clusters(result, ax=axes[2])
    axes[2].set_title("The posterior's clusters", loc="left", fontsize="medium")
    PATH.parent.mkdir(exist_ok=True)
    figure.savefig(PATH, dpi=105, pil_kwargs={"optimize": True})
    print(f"{result.answer}\nWrote {PATH.name}: {PATH.stat().st_size / 1000:.0f} kB (target: under 150).")


if __name__ == "__main__":
    main()
