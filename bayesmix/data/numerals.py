"""What text counts as a number, for the readers and writers of tables."""

import re

# A number under any convention for its decimal and thousands marks.
NUMBER_LIKE = re.compile(r"[+\-−]?(?:\d+(?:[.,'’ \xa0\u202f]\d{3})*(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?")
