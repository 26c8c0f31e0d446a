#!/usr/bin/env bash
# A CI job: exits with 3 if the checkpoint NEW is worse than BASE.   Usage: ci_gate.sh NEW [BASE]
set -euo pipefail

evaluate() {
  rm -rf "gate/$1"
  lm_eval --tasks news_demo_causal --model hf-causal --model_args "pretrained=$2" --gen_kwargs max_gen_toks=32 \
    --metadata '{"pool_size": 4}' --log_samples --output_path "gate/$1" --use_cache gate/cache >&2
}

evaluate base "${2:-EleutherAI/pythia-70m}"  # keep gate/ between jobs, and this comes from the cache
evaluate new "$1"
lm-eval-causal compare gate/base gate/new --tolerance 0.02 --tolerance rougeL=1 --format markdown
