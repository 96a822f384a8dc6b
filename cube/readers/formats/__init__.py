"""Files that are not delimited text, and the exports of other tools."""
