"""Readers for earlier file formats. Data is migrated as it is read, and no file is rewritten."""
