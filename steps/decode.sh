#!/usr/bin/env bash
# Decodes the data directory DATA with MODEL, writes OUT/hyp, and puts the word error rate into RESULTS
# beside OUT.
#   --nj N           parallel jobs
#   --method NAME    greedy or graph (default: graph with --graph, and else greedy)
#   --graph DIR      the graph, for a method that needs one. The weights are chosen on DATA, unless:
#   --tuned-on DIR   take the weights that were chosen in this decode folder

set -euo pipefail
arguments="MODEL DATA OUT"
nj=1
method=
graph=
tuned_on=
# shellcheck source=steps/start_step.sh
. "$(dirname "$0")/start_step.sh"
model=$1 data=$2 out=$3

ballast step decode-start "${config[@]}" ${method:+"--method=$method"} ${graph:+"--graph=$graph"} \
  ${tuned_on:+"--tuned-on=$tuned_on"} "$model" "$data" "$out"
if [ -z "$tuned_on" ] && [ "${method:-${graph:-greedy}}" != greedy ]; then
  needs_tuning=$(ballast step decode-needs-tuning "$out")
  if "$needs_tuning"; then
    "${launch[@]}" "$out/log/tune.log" "${step[@]}" decode-tune "${config[@]}" "$model" "$data" "$out"
  fi
fi
"${launch[@]}" JOB_INDEX=1:"$nj" "$out/log/decode.JOB_INDEX.log" \
  "${step[@]}" decode-job "${config[@]}" --job JOB_INDEX --jobs "$nj" "$model" "$data" "$out"
ballast step decode-finish --jobs "$nj" "$data" "$out"
