"""Reproduce the paper's Tables 2 and 4 from the authors' release:

    python scripts/reproduce.py M3H-Dataset --out tables/

It uses the paper preset, resumes when repeated, and lists its deviations in tables/reproduction.md.
"""

import sys

from m3h_local.cli import main

if __name__ == "__main__":
    main(["reproduce", *sys.argv[1:]])
