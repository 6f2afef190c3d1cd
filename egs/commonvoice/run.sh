#!/usr/bin/env bash
# Mozilla Common Voice, in any language. Get it from Mozilla Data Collective, and pass the folder with train.tsv
# as --corpus DIR. conf/default.yaml suits up to a few hours of speech; beyond that, use conf/large.yaml on GPUs.

set -euo pipefail
recipe=$(CDPATH='' cd "$(dirname "$0")" && pwd)

config_yaml=$recipe/conf/default.yaml
nj=2
num_jobs=2
# shellcheck source=steps/start_recipe.sh
. "$recipe/steps/start_recipe.sh"

if begin_stage 0 "environment and corpus"; then
  stoppable "$recipe/steps/check_env.sh" "${config[@]}" --cmd "$cuda_cmd" data/log
  [ -n "$corpus" ] || stoppable "$recipe/local/commonvoice.py" get download/commonvoice  # says where to get it
fi

if begin_stage 1 "data directories"; then
  stoppable "$recipe/local/commonvoice.py" prepare "${corpus:-download/commonvoice}" data
fi

# shellcheck source=steps/run_ctc.sh
. "$recipe/steps/run_ctc.sh"
