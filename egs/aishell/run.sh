#!/usr/bin/env bash
# AISHELL-1 (OpenSLR 33): about 170 hours of read Mandarin, scored by character. Meant for GPUs.
# --url URL downloads the corpus from a mirror.

set -euo pipefail
recipe=$(CDPATH='' cd "$(dirname "$0")" && pwd)

config_yaml=$recipe/conf/default.yaml
nj=8
num_jobs=4
url=
# shellcheck source=steps/start_recipe.sh
. "$recipe/steps/start_recipe.sh"

if begin_stage 0 "environment and corpus"; then
  stoppable "$recipe/steps/check_env.sh" "${config[@]}" --cmd "$cuda_cmd" data/log
  [ -n "$corpus" ] || stoppable "$recipe/local/aishell.py" get download/aishell --url="$url"
fi

if begin_stage 1 "data directories"; then
  stoppable "$recipe/local/aishell.py" prepare "${corpus:-download/aishell}" data
fi

# shellcheck source=steps/run_ctc.sh
. "$recipe/steps/run_ctc.sh"
