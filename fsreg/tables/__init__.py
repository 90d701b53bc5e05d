"""Users' tables: files to data frames, cells to numbers, predictions back to a file. Nothing here imports torch."""
