#!/usr/bin/env bash
# Reports Python, torch, k2 and the GPUs where training will run, and tries the loss and the model there.

set -euo pipefail
arguments="LOG_DIR"
# shellcheck source=steps/start_step.sh
. "$(dirname "$0")/start_step.sh"

run_and_show --gpu 1 "$1/check_env.log" "${step[@]}" check "${config[@]}"
