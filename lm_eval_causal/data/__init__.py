"""What comes in: users' files, Python lists, and the sources of data sets."""
