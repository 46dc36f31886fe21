"""Usage: python benchmarks [SECTION ...], or python benchmarks scenes FOLDER.

Prints the tables that the manual quotes.
"""

import sys

import data_terms
import estimators
import everything
import paper
import peers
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

if __name__ == "__main__":
    match sys.argv[1:] or ["scenes", "peers"]:
        case ["scenes", folder] if folder not in SECTIONS:
            scenes.main(folder)
        case names if set(names) <= set(SECTIONS):
            for name in names:
                SECTIONS[name]()
        case _:
            sys.exit(f"{__doc__}\nSections: {' '.join(SECTIONS)}")
