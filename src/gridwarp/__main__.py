"""`python -m gridwarp` is the `gridwarp` command."""

from gridwarp.cli import main

if __name__ == "__main__":
    main()
