"""Readers that convert GPS input files to Parquet tables of fixes.

`files` lists the input, `file_format` and `columns` detect each file's format and column mapping,
`text_rows` validates the rows of text files, and `parsing` builds the DuckDB query that converts
the rows, from `timestamps` and `values`. To add an input format, detect it in `file_format`, and
add any SQL that it needs to `parsing`. Segmentation into trips is not done here.

Errors raised here must not quote a row, or a file name that may be a vehicle id.
"""
