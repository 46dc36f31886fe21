"""``python -m deflou``."""

from deflou.cli import main

if __name__ == "__main__":
    main()
