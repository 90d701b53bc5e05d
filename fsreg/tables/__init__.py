"""Users' tables: files to data frames, cells to numbers, predictions back to a file. Nothing here imports torch."""

FORMULA_START = r"(?:[\t\r]|\s*[=+@-])"
"""Text that starts like this would run as a formula in a spreadsheet."""
