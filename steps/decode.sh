#!/usr/bin/env bash
# Decodes the data directory DATA greedily with MODEL, writes OUT/hyp, and puts the word error rate
# into RESULTS beside OUT.
#   --nj N   parallel jobs

set -euo pipefail
arguments="MODEL DATA OUT"
nj=1
# shellcheck source=steps/start_step.sh
. "$(dirname "$0")/start_step.sh"
model=$1 data=$2 out=$3

ballast step decode-start "$model" "$data" "$out"
"${launch[@]}" JOB_INDEX=1:"$nj" "$out/log/decode.JOB_INDEX.log" \
  "${step[@]}" decode-job "${config[@]}" --job JOB_INDEX --jobs "$nj" "$model" "$data" "$out"
ballast step decode-finish --jobs "$nj" "$data" "$out"
