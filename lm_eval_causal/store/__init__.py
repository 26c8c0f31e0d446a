"""What is kept on disk: runs, unfinished work, and the migrations from earlier formats."""
