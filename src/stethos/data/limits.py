"""Limits far above real use, so that a wrong file is refused before it fills the memory."""

MAX_FILE_BYTES = 8 * 1024**3
MAX_CELL_CHARACTERS = 10_000_000
MAX_NESTING = 64
MAX_COLUMNS = 10_000
MAX_CELLS = 100_000_000
MAX_CLASSES = 1_000
