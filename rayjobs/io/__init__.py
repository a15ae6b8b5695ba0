"""Storage, decoding and file formats. Nothing here imports Ray."""
