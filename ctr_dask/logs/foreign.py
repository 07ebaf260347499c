"""Naming the formats that are not read, which would otherwise pass for strange text."""

import re

CONVERT = "Convert it to Parquet, CSV or JSON Lines."
UNPACK = "Unpack it, or compress it with gzip, bzip2 or Zstandard."
ONE_A_LINE = "Write one object a line (JSON Lines), as `jq -c '{}'` does."

# Each signature holds a byte, or a phrase, that no table in text starts with.
SIGNATURES = [
    (rb"ORC[\s\S]{0,64}?[\0-\x08]", "an ORC file", CONVERT),
    (rb"Obj\x01", "an Avro file", CONVERT),
    (rb"ARROW1\0|FEA1\0|\xff{4}", "an Arrow IPC or Feather file", CONVERT),
    (rb"PARE[\s\S]{0,64}?[\0-\x08]", "an encrypted Parquet file", "Write it without encryption."),
    (
        rb"PK\x03\x04[\s\S]*?(xl/|\[Content_Types)|\xd0\xcf\x11\xe0",
        "an Excel file",
        "Save it as CSV.",
    ),
    (rb"PK\x03\x04[\s\S]{26}mimetype", "an OpenDocument file", "Save it as CSV."),
    (rb"PK\x03\x04", "a zip archive", "Unpack it, or name what it holds: 'zip://*.csv::FILE.zip'."),
    (rb"[\s\S]{257}ustar(\0|  \0)", "a tar archive", "Unpack it."),
    (rb"7z\xbc\xaf", "a 7-Zip archive", "Unpack it."),
    (rb"Rar!\x1a", "a RAR archive", "Unpack it."),
    (rb"\x1f\x8b", "compressed with gzip", "Its name must end in .gz."),
    (rb"BZh\d1AY&SY", "compressed with bzip2", "Its name must end in .bz2."),
    (rb"\x28\xb5\x2f\xfd", "compressed with Zstandard", "Its name must end in .zst."),
    (rb"\xfd7zXZ\0", "compressed with xz", UNPACK),
    (rb"\x04\x22\x4d\x18", "compressed with LZ4", UNPACK),
    (rb"\xff\x06\0\0sNaPpY", "compressed with Snappy", UNPACK),
    (rb"SQLite format 3\0", "an SQLite database", "Export the table as CSV."),
    (rb"[\s\S]{8}DUCK[\s\S]\0", "a DuckDB database", "Export the table as Parquet."),
    (rb"\x89HDF", "an HDF5 file", CONVERT),
    (rb"\x93NUMPY", "a NumPy array", CONVERT),
    (rb"\x80[\x02-\x05]", "a Python pickle", CONVERT),
    (rb"SEQ\x06", "a Hadoop sequence file", CONVERT),
    (rb"[\s\S]{3}\0{5}[\s\S]{4}\n", "a TFRecord file", CONVERT),
    (rb"%PDF-", "a PDF document", "Export the rows as CSV."),
    (rb"version https://git-lfs", "a Git LFS pointer", "Fetch the log itself: git lfs pull."),
    (rb"(?i)\s*<(!doctype html|html\b)", "a web page", "Download the log itself."),
    (rb"\s*<\?xml\b", "an XML document", CONVERT),
    (rb'\s*\[\s*\{\s*"', "one JSON array", ONE_A_LINE.format(".[]")),
    (rb'\s*\{[ \t]*[\r\n]\s*"', "indented JSON", ONE_A_LINE.format(".")),
]


def foreign(start: bytes) -> str | None:
    """What a file with this `start` is, and what to do, if its format is known and not read."""
    for signature, kind, remedy in SIGNATURES:
        if re.match(signature, start):
            return f"{kind}, which is not read as it stands. {remedy}"
    return None
