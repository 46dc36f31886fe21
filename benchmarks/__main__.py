"""Usage: python benchmarks [SECTION ...]. Prints the tables that the manual quotes."""

import sys

import data_terms
import estimators
import everything
import paper
import peers
import photometry
import pictures
import quality
import similarity

SECTIONS = {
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
}

if __name__ == "__main__":
    if set(sys.argv[1:]) - set(SECTIONS):
        sys.exit(f"{__doc__}\nSections: {' '.join(SECTIONS)}")
    for name in sys.argv[1:] or ["peers"]:
        SECTIONS[name]()
