"""What an export tells its caller."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from fatwood._display.text import format_size


@dataclasses.dataclass(frozen=True)
class ExportReport:
    """What `export` wrote and measured. A difference is an element's largest, over the result's largest value."""

    folder: Path
    nbytes: int
    """The size of the weights' file."""
    calls: int
    """How many calls were compared with torch: the examples, and calls at other sizes."""
    difference: float
    """The largest difference from torch, before `dtype` or `quantize` took effect."""
    original_nbytes: int
    """The size of the weights' file before they did."""
    shrunk_differences: dict[str, float]
    """With `dtype` or `quantize`, the largest difference of each result on the examples. For a result of integers, it
    is the share of its elements that changed."""

    def __str__(self) -> str:
        lines = [
            f"Exported to {self.folder}, with {format_size(self.nbytes)} of weights.",
            f"On {self.calls} call{'s' * (self.calls != 1)} it differs from torch by at most {self.difference:.1e}.",
        ]
        if self.shrunk_differences:
            worst = sorted(self.shrunk_differences.items(), key=lambda item: -item[1])
            lines[-1] = lines[-1].replace(" it differs", ", before shrinking, it differs")
            lines.append(
                f"Shrinking the weights from {format_size(self.original_nbytes)} changes the examples' results:"
            )
            lines += [f"  {output}: by up to {difference:.1e}" for output, difference in worst[:_SHOWN]]
            lines += [f"  {len(worst) - _SHOWN} more, by less"] * (len(worst) > _SHOWN)
        return "\n".join(lines)


_SHOWN = 4
