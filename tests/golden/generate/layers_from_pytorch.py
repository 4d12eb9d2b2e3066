"""Writes pytorch-layers.txt, the results of the layers in f64."""

import sys
from collections.abc import Iterable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "catalog/python"))

from data_file import arrays, write
from from_pytorch import VERSIONS, in_f64
from operators import LAYERS, cases_of, layer_cases_without_gradients
from support.cases import Case, coarse, integers


def with_dy(case: Case) -> Case:
    dims = in_f64(case)["y"].dims
    # The gradient of a norm or of attention cancels, so its terms stay near 1.
    near_one = coarse(dims, 9, limit=1, steps=4)
    cancels = case.op.endswith(("norm", "attention"))
    case.inputs["dy"] = near_one if cancels else integers(dims, 9)
    return case


def in_nine_digits(case: Case) -> Iterable[str]:
    """No layer runs in f64, and nine digits are more than f32 has."""
    results = in_f64(case)
    for array in results.values():
        array.values = [float(f"{value:.9g}") for value in array.values]
    return arrays(case, results)


if __name__ == "__main__":
    cases = [*map(with_dy, cases_of(LAYERS)), *layer_cases_without_gradients()]
    write("pytorch-layers.txt", VERSIONS, cases, in_nine_digits)
