#!/usr/bin/env bash
# LibriSpeech: read English audiobooks. The 100 and 960 hour sizes are meant for GPUs.
# --size mini|100|960 chooses the training data and conf/<size>.yaml (default: mini).
# --url URL downloads the archives from one folder, or from a mirror of OpenSLR's https://HOST/resources.

set -euo pipefail
recipe=$(CDPATH='' cd "$(dirname "$0")" && pwd)

config_yaml=$recipe/conf/mini.yaml
nj=2
num_jobs=2
url=
size=mini
check_options() {
  [[ $size =~ ^(mini|100|960)$ ]] || option_error "--size takes mini, 100 or 960, not '$size'."
  [ "$config_yaml" != "$recipe/conf/mini.yaml" ] || config_yaml=$recipe/conf/$size.yaml
}
# shellcheck source=steps/start_recipe.sh
. "$recipe/steps/start_recipe.sh"

if begin_stage 0 "environment and corpus"; then
  stoppable "$recipe/steps/check_env.sh" "${config[@]}" --cmd "$cuda_cmd" data/log
  [ -n "$corpus" ] || stoppable "$recipe/local/librispeech.py" "$size" get download/librispeech --url="$url"
fi

if begin_stage 1 "data directories"; then
  stoppable "$recipe/local/librispeech.py" "$size" prepare "${corpus:-download/librispeech}" data
fi

# shellcheck source=steps/run_ctc.sh
. "$recipe/steps/run_ctc.sh"
