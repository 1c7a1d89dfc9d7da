"""Answers to questions about chips, formats and statuses, as plain data."""
