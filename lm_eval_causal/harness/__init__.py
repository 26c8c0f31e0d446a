"""Everything that touches lm-evaluation-harness. The start-up hook imports this package, so it stays empty."""
