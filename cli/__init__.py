"""The `cli` command: each module parses options, calls one job and prints."""
