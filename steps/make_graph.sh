#!/usr/bin/env bash
# Trains an n-gram model on the transcripts of the data directory DATA and on graph.text, or takes graph.arpa,
# and builds the decoding graph GRAPH for the tokens of LANG. The data directory dev beside DATA, if there is
# one, sets the weight of graph.text and gives the perplexity.

set -euo pipefail
arguments="DATA LANG GRAPH"
# shellcheck source=steps/start_step.sh
. "$(dirname "$0")/start_step.sh"

run_and_show "$(dirname "$3")/log/$(basename "$3").log" "${step[@]}" graph "${config[@]}" "$@"
