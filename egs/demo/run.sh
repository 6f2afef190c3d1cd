#!/usr/bin/env bash
# The demo: synthesises a small corpus with espeak-ng, trains on one worker and then on two, and prints
# the word error rate on unseen voices and sentences. The speech is synthetic, so the figure says
# nothing about real speech.

set -euo pipefail
recipe=$(CDPATH='' cd "$(dirname "$0")" && pwd)

config_yaml=$recipe/conf/default.yaml
nj=2
num_jobs=2
# shellcheck source=steps/start_recipe.sh
. "$recipe/steps/start_recipe.sh"

if begin_stage 0 "environment and corpus"; then
  stoppable "$recipe/steps/check_env.sh" "${config[@]}" --cmd "$cuda_cmd" data/log
  [ -n "$corpus" ] || stoppable "$recipe/local/demo.py" get download/demo
fi

if begin_stage 1 "data directories"; then
  stoppable "$recipe/local/demo.py" prepare "${corpus:-download/demo}" data
fi

# shellcheck source=steps/run_ctc.sh
. "$recipe/steps/run_ctc.sh"

if [ "$stop_stage" -ge 8 ]; then
  echo "That is synthetic speech. egs/an4 and egs/yesno train on real speech."
fi
