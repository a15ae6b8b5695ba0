"""The jobs: each is a function that takes a frozen dataclass and runs in this process or on Ray."""
