"""How tables, figures and text are drawn: in the terminal, in exported files and in the HTML report."""
