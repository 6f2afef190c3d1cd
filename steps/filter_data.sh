#!/usr/bin/env bash
# Writes the data directory OUT with what the model can be trained on of DATA, and its statistics.
# OUT/findings.jsonl and OUT/report.html account for the rest. The same job then does so for DEV.
#   --nj N       parallel jobs, if DATA is large enough to gain by them
#   --dev true   for a dev set: never stop for a systematic cause

set -euo pipefail
arguments="DATA LANG OUT [DEV DEV_OUT]"
dev=false
nj=1
# shellcheck source=steps/start_step.sh
. "$(dirname "$0")/start_step.sh"

if $dev; then config+=(--dev); fi
[ $# -eq 3 ] || [ $# -eq 5 ] || option_error "it takes $arguments; see --help."
log=$(dirname "$3")/log/$(basename "$3")
filter=("${step[@]}" filter "${config[@]}" "${@:1:3}")

jobs=1
[ "$nj" = 1 ] || jobs=$(ballast step filter-jobs --jobs "$nj" "$1")
if [ "$jobs" -gt 1 ]; then
  filter+=(--jobs "$jobs")
  "${launch[@]}" "$log.split.log" "${filter[@]}" --only split
  for pass in measure judge; do
    "${launch[@]}" JOB_INDEX=1:"$jobs" "$log.$pass.JOB_INDEX.log" "${filter[@]}" --only "$pass" --job JOB_INDEX
  done
  filter+=(--only join)
fi
if [ $# -eq 5 ]; then filter+=(--with-dev "${@:4}"); fi
run_and_show "$log.log" "${filter[@]}"
