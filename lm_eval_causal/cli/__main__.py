from lm_eval_causal.cli.main import main

main()
