"""The largest inputs that are read. Each is far above real use, and is checked before the work it guards."""

IMAGE_BYTES = 200_000_000
IMAGE_PIXELS = 100_000_000
IMAGE_SIDE = 65_535
# On disk, and again once unpacked.
TABLE_BYTES = 2_000_000_000
# Parsed, a workbook takes many times its size.
WORKBOOK_BYTES = 500_000_000
TABLE_ROWS = 5_000_000
# In a workbook, or in the columns that are read from Parquet.
TABLE_CELLS = 50_000_000
# In a column that is used. Other columns may hold whole pages or encoded thumbnails.
CELL_CHARACTERS = 100_000
LONG_CELL = f"is over the limit of {CELL_CHARACTERS:,} characters"
LINE_CHARACTERS = 10_000_000
JSON_DEPTH = 64
