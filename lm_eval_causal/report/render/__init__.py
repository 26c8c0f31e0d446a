"""How tables, figures and text are drawn: in the terminal, in exports and on the page."""
