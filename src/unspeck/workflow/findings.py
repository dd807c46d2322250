"""What a run over files found."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unspeck.data.source import Kind
from unspeck.estimators.cleaner import Cleaner
from unspeck.io.parts import lines_on_parts, listed


@dataclass
class FileResult:
    """One cleaned file. Counts leave alpha out.

    `replaced` includes missing values that were filled, and the `fixed` ones, which lie on the defect map.
    `kept` names the parts of the file that were copied and not cleaned, and `dropped` those left out.
    """

    path: Path
    output: Path
    values: int = 0
    replaced: int = 0
    fixed: int = 0
    missing: int = 0
    lossy_input: bool = False
    kept: Sequence[str] = ()
    dropped: Sequence[str] = ()

    @property
    def rate(self) -> float:
        return self.replaced / self.values


@dataclass
class Summary:
    """The outcome of `clean_files`. `failures` gives the reason for each file that has no output."""

    files: list[FileResult] = field(default_factory=list)
    failures: dict[Path, str] = field(default_factory=dict)
    skipped: list[Path] = field(default_factory=list)
    models: dict[Kind, Cleaner] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)  # on data that is unlike a saved model's

    def total(self, count: str) -> int:
        return sum(getattr(file, count) for file in self.files)

    @property
    def rate(self) -> float:
        return self.total("replaced") / max(self.total("values"), 1)

    def lines(self) -> list[str]:
        """The outcome in words."""
        lines = [
            f"Cleaned {counted(len(self.files), 'file')}: replaced {self.total('replaced'):,} of "
            f"{self.total('values'):,} values ({100 * self.rate:.3g}%)."
        ]
        lines += [f"Found in {kind} pictures: {model.corruption_}." for kind, model in self.models.items()]
        if fixed := self.total("fixed"):
            lines.append(
                f"Of those replaced, {fixed:,} were at fixed defects and {self.total('replaced') - fixed:,} passing."
            )
        if self.warnings:
            lines.append("The data is unlike the model's training data, so check the result.")
        if missing := self.total("missing"):
            filled = any(model.fill_missing for model in self.models.values())
            lines.append(f"{'Filled' if filled else 'Kept'} {counted(missing, 'missing value')} (NaN or infinite).")
        if lossy := [file.output.name for file in self.files if file.lossy_input]:
            lines.append(f"Wrote {counted(len(lossy), 'lossy file')} losslessly, to keep good values: {listed(lossy)}")
        lines += lines_on_parts(self.files)
        if self.skipped:
            lines.append(
                f"Skipped {len(self.skipped):,} as not pictures: {listed([path.name for path in self.skipped])}"
            )
        if self.failures:
            lines.append(f"{counted(len(self.failures), 'file')} could not be cleaned.")
        return lines

    def as_json(self) -> dict[str, Any]:
        return {
            "files": [
                vars(file) | {"path": str(file.path), "output": str(file.output), "rate": file.rate}
                for file in self.files
            ],
            "failures": {str(path): reason for path, reason in self.failures.items()},
            "warnings": self.warnings,
            "skipped": [str(path) for path in self.skipped],
            "corruption": {str(kind): model.corruption_.rates for kind, model in self.models.items()},
        }


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
