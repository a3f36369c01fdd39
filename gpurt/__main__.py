"""`python -m gpurt` is the `gpurt` command."""

from gpurt.cli import main

if __name__ == "__main__":
    main()
