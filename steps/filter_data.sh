#!/usr/bin/env bash
# Writes the data directory OUT with what the model can be trained on of DATA, and its statistics.
# OUT/findings.jsonl lists the rest.

set -euo pipefail
arguments="DATA LANG OUT"
# shellcheck source=steps/start_step.sh
. "$(dirname "$0")/start_step.sh"

run_and_show "$(dirname "$3")/log/$(basename "$3").log" ballast step filter "${config[@]}" "$@"
