"""File to file: read, work, write. Nothing here parses arguments or prints."""
