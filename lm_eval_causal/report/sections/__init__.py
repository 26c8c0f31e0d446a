"""The sections of the report. Each module turns a board into what is shown about it."""
