"""From a user's files to findings, and one HTML page of them."""
