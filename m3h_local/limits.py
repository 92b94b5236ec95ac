"""The largest inputs that are read. Each is far above real use, and is checked before the work it guards."""

IMAGE_BYTES = 200_000_000
IMAGE_PIXELS = 100_000_000
IMAGE_SIDE = 65_535
VIDEO_SECONDS = 180
VIDEO_FRAMES = 12_000
# In one frame.
VIDEO_PIXELS = 9_000_000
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
# Over all the posts of one input, since each field becomes a column.
POST_FIELDS = 250
# In a field's name and its value. A spreadsheet's cell holds little more.
POST_CHARACTERS = 32_000
# Unpacked: a scraper's file on one post, and 4CAT's on a whole folder.
SIDECAR_BYTES = 10_000_000
INDEX_BYTES = 200_000_000
