"""What is compared: runs grouped into entries and boards, with their tests and warnings."""
