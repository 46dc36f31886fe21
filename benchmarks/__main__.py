"""Usage: python benchmarks [SECTION ...], or python benchmarks scenes|photographs|pairs FOLDER.

Prints the tables that the manual quotes.
"""

import sys

import data_terms
import estimators
import everything
import pairs
import paper
import peers
import photographs
import photometry
import pictures
import quality
import scenes
import similarity

SECTIONS = {
    "scenes": scenes.main,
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
ON_FOLDERS = {"scenes": scenes.main, "photographs": photographs.main, "pairs": pairs.main}

if __name__ == "__main__":
    match sys.argv[1:] or ["scenes", "peers"]:
        case [name, folder] if name in ON_FOLDERS and folder not in SECTIONS:
            ON_FOLDERS[name](folder)
        case names if set(names) <= set(SECTIONS):
            for name in names:
                SECTIONS[name]()
        case _:
            sys.exit(f"{__doc__}\nSections: {' '.join(SECTIONS)}")
