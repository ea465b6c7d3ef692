"""The committed notebooks are whole. `make notebooks` executes them."""

import json
import re
from pathlib import Path

import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_it_was_run_from_top_to_bottom_and_keeps_its_pictures(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    code = [cell for cell in cells if cell["cell_type"] == "code"]
    outputs = [output for cell in code for output in cell["outputs"]]
    assert cells[0]["source"][0].startswith("# ")
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    assert "error" not in [output["output_type"] for output in outputs]
    pictures = sum("image/png" in output.get("data", {}) for output in outputs)
    assert pictures == sum("".join(cell["source"]).count("plt.show()") for cell in code) > 0
    assert not re.search(r"site-packages|\.py:\d+", "".join("".join(o.get("text", "")) for o in outputs))
