"""All that reads an earlier format. It is migrated as it is read, and no file is rewritten."""
