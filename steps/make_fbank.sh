#!/usr/bin/env bash
# Computes filterbanks for the data directory DATA, and writes DATA/feats.scp. The archives and logs go
# to STORE. Nothing is computed again while the audio and the settings stay the same.
# Further directories share the jobs, so they wait neither for a queue nor for torch to load.
#   --nj N            parallel jobs
#   --perturbed DIR   also compute the other features.speeds of the first DATA, and list all speeds in DIR

set -euo pipefail
arguments="DATA STORE [DATA STORE]..."
nj=1
perturbed=
# shellcheck source=steps/start_step.sh
. "$(dirname "$0")/start_step.sh"
store=$2

jobs=$(ballast step features-start "${config[@]}" --jobs "$nj" ${perturbed:+--perturb} "$@")
if [ "$jobs" -gt 0 ]; then
  # Not JOB, which would also be replaced in a path that happens to contain it.
  ballast step watch-features "$store" \
    "${launch[@]}" JOB_INDEX=1:"$jobs" "$store/log/fbank.JOB_INDEX.log" \
    "${step[@]}" features-job --job JOB_INDEX "$@"
fi
ballast step features-finish ${perturbed:+--perturbed "$perturbed"} "$@"
