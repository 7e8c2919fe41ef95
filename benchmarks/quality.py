"""The share of the full nDCG@5 that facets alone keep, on each BEIR folder's test queries."""

from pathlib import Path

import typer

from benchmarks import beir
from magic_vdb import Calibration, Compressor
from magic_vdb.documents import queries
from magic_vdb.encoders.model import Model

KEEPS = (0.1, 0.05, 0.02, 0.01)
METHODS = ("ward", "magic", "fit", "fit:thorough")
MOST_PAGES = 10_000


def main(folders: list[Path]) -> None:
    """The first folder is also measured with a gap, and the second on one subject."""
    sets = {folder.name: beir.load(folder) for folder in folders}
    sets = {name: data.among(range(min(len(data.pages), MOST_PAGES))) for name, data in sets.items()}
    first, *others = sets
    sets[f"{first} with a gap"] = beir.with_gap(sets[first])
    sets |= {f"{name} on one subject": beir.on_one_subject(sets[name], 1000) for name in others[:1]}
    bundled = queries.encoded(queries.bundled(), Model(beir.MODEL).queries)
    for name, data in sets.items():
        report(name, data, None if "gap" in name else bundled)


def report(name: str, data: beir.Dataset, bundled: list | None) -> None:
    full = data.score(data.pages)

    def share(calibration: Calibration, keep: float, method: str | None = None) -> str:
        score = data.score(Compressor(calibration, keep=keep, method=method).compress(data.pages))
        return f"{score:.1f} ({score / full:.1%})"

    print(f"\n{name}: {len(data.test.queries):,} queries score {full:.1f}, and it chose {data.calibration.method}")
    print("| keep |", *(f"{method} |" for method in METHODS))
    for keep in KEEPS:
        print(f"| {keep} |", *(f"{share(data.calibration, keep, method)} |" for method in METHODS), flush=True)
    if bundled:
        print("on the bundled queries, at keep 0.05:", share(Calibration.build(bundled, data.pages), 0.05))
    blind = Calibration.build(None, data.pages)
    print(f"with no queries, {blind.method} at keep 0.1:", share(blind, 0.1), flush=True)


if __name__ == "__main__":
    typer.run(main)
