"""What comes in and what is kept: users' files, the sources of data sets, and stored runs."""
