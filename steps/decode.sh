#!/usr/bin/env bash
# Decodes the data directory DATA with MODEL, writes OUT/hyp, and puts the word error rate into RESULTS
# beside OUT.
#   --nj N           parallel jobs
#   --graph DIR      decode with this graph, and not greedily. The weights are chosen on DATA, unless:
#   --tuned-on DIR   take the weights that were chosen in this decode folder

set -euo pipefail
arguments="MODEL DATA OUT"
nj=1
graph=
tuned_on=
# shellcheck source=steps/start_step.sh
. "$(dirname "$0")/start_step.sh"
model=$1 data=$2 out=$3

ballast step decode-start "${config[@]}" ${graph:+"--graph=$graph"} ${tuned_on:+"--tuned-on=$tuned_on"} \
  "$model" "$data" "$out"
"${launch[@]}" JOB_INDEX=1:"$nj" "$out/log/decode.JOB_INDEX.log" \
  "${step[@]}" decode-job "${config[@]}" --job JOB_INDEX --jobs "$nj" "$model" "$data" "$out"
ballast step decode-finish --jobs "$nj" "$data" "$out"
