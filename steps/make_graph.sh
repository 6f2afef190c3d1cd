#!/usr/bin/env bash
# Trains an n-gram model on the transcripts of the data directory DATA, or takes graph.arpa, and builds
# the decoding graph GRAPH for the tokens of LANG. Without k2 it says so, and builds none.

set -euo pipefail
arguments="DATA LANG GRAPH"
# shellcheck source=steps/start_step.sh
. "$(dirname "$0")/start_step.sh"

run_and_show "$(dirname "$3")/log/$(basename "$3").log" "${step[@]}" graph "${config[@]}" "$@"
