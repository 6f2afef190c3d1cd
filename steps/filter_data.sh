#!/usr/bin/env bash
# Writes the data directory OUT with what the model can be trained on of DATA, and its statistics.
# OUT/findings.jsonl and OUT/report.html account for the rest. The same job then does so for DEV.
#   --dev true   for a dev set: never stop for a systematic cause

set -euo pipefail
arguments="DATA LANG OUT [DEV DEV_OUT]"
dev=false
# shellcheck source=steps/start_step.sh
. "$(dirname "$0")/start_step.sh"

if $dev; then config+=(--dev); fi
[ $# -eq 3 ] || [ $# -eq 5 ] || option_error "it takes $arguments; see --help."
if [ $# -eq 5 ]; then config+=(--with-dev "${@:4}"); fi
run_and_show "$(dirname "$3")/log/$(basename "$3").log" "${step[@]}" filter "${config[@]}" "${@:1:3}"
