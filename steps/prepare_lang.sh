#!/usr/bin/env bash
# Learns the tokens from the transcripts of the data directory DATA, and writes the lang directory LANG.

set -euo pipefail
arguments="DATA LANG"
# shellcheck source=steps/start_step.sh
. "$(dirname "$0")/start_step.sh"

run_and_show "$(dirname "$2")/log/$(basename "$2").log" "${step[@]}" lang "${config[@]}" "$@"
