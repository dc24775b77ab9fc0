"""`python -m fbops`."""

from fbops.cli import main

if __name__ == "__main__":
    main()
