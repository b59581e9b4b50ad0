"""One reader and one writer for each wire format. Wire types end here."""
