# Your own table with photos, which a frozen pretrained encoder reads. Name their column with --data.image_column.
extends: [table_nggp, data/photos]
