#!/usr/bin/env bash
# Computes filterbanks for the data directory DATA, and writes DATA/feats.scp. The archives and logs go
# to STORE. Nothing is computed again while the audio and the settings stay the same.
#   --nj N            parallel jobs
#   --perturbed DIR   also compute the other features.speeds, and list all speeds in this data directory

set -euo pipefail
arguments="DATA STORE"
nj=1
perturbed=
# shellcheck source=steps/start_step.sh
. "$(dirname "$0")/start_step.sh"
data=$1 store=$2

jobs=$(ballast step features-start "${config[@]}" --jobs "$nj" ${perturbed:+--perturb} "$data" "$store")
if [ "$jobs" -gt 0 ]; then
  # Not JOB, which would also be replaced in a path that happens to contain it.
  "${launch[@]}" JOB_INDEX=1:"$jobs" "$store/log/fbank.JOB_INDEX.log" \
    "${step[@]}" features-job --job JOB_INDEX "$data" "$store"
fi
ballast step features-finish ${perturbed:+--perturbed "$perturbed"} "$data" "$store"
