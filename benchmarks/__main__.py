"""Usage: python benchmarks [SECTION ...], or python benchmarks SECTION FOLDER.

Prints the tables that the manual quotes.
"""

import sys

import data_terms
import estimators
import everything
import instruments
import pairs
import paper
import peers
import photographs
import photometry
import pictures
import quality
import scenes
import similarity
import unknown_blur

SECTIONS = {
    "scenes": scenes.main,
    "varying": instruments.varying,
    "dithered": instruments.dithered,
    "dyes": instruments.dyes,
    "widths": unknown_blur.widths,
    "peers": peers.main,
    "photometry": photometry.main,
    "functions": everything.functions,
    "commands": everything.commands,
    "quality": quality.priors,
    "separation": quality.separation,
    "data-term": data_terms.main,
    "estimators": estimators.main,
    "similarity": similarity.main,
    "paper": paper.main,
    "pictures": pictures.main,
    "real-picture": scenes.picture,
}
ON_FOLDERS = {
    **{name: SECTIONS[name] for name in ("scenes", "varying", "dithered", "dyes", "widths")},
    "photographs": photographs.main,
    "pairs": pairs.main,
    "defocus": unknown_blur.defocus,
    "blind": unknown_blur.blind,
    "rankings": unknown_blur.rankings,
}

if __name__ == "__main__":
    match sys.argv[1:] or ["scenes", "peers"]:
        case [name, folder] if name in ON_FOLDERS and folder not in SECTIONS:
            ON_FOLDERS[name](folder)
        case names if set(names) <= set(SECTIONS):
            for name in names:
                SECTIONS[name]()
        case _:
            names = f"Sections: {' '.join(SECTIONS)}\nOn a folder: {' '.join(ON_FOLDERS)}"
            sys.exit(f"{__doc__}\n{names}")
