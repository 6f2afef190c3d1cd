#!/usr/bin/env bash
# CMU AN4: 84 speakers spell names and read out numbers, 48 minutes of audio.
# --url URL downloads the corpus from a mirror.

set -euo pipefail
recipe=$(CDPATH='' cd "$(dirname "$0")" && pwd)

config_yaml=$recipe/conf/default.yaml
nj=2
num_jobs=2
url=
# shellcheck source=steps/start_recipe.sh
. "$recipe/steps/start_recipe.sh"

if begin_stage 0 "environment and corpus"; then
  stoppable "$recipe/steps/check_env.sh" "${config[@]}" --cmd "$cuda_cmd" data/log
  [ -n "$corpus" ] || stoppable "$recipe/local/an4.py" get download/an4 --url="$url"
fi

if begin_stage 1 "data directories"; then
  stoppable "$recipe/local/an4.py" prepare "${corpus:-download/an4}" data
  dictionary=${corpus:-download/an4}/etc/an4.dic
  [ ! -f "$dictionary" ] || cat "$dictionary" > data/lexicon.txt
fi

# shellcheck source=steps/run_ctc.sh
. "$recipe/steps/run_ctc.sh"
