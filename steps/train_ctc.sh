#!/usr/bin/env bash
# Trains one phase of the experiment EXP, or resumes it.
#   --phase warm|parallel   one worker until the model is ready to share; or the rest, and EXP/final
#   --num-jobs N            workers in the parallel phase
#   --init DIR              a model to start the warm phase from

set -euo pipefail
arguments="TRAIN DEV LANG EXP"
phase=warm
num_jobs=1
init=
# shellcheck source=steps/start_step.sh
. "$(dirname "$0")/start_step.sh"
exp=$4
export BALLAST_RESUMABLE=1 # slurm.py warns such a job of its time limit, and queues it again

# A log per attempt, so that resuming never erases the cause of a failure.
exec ballast step watch "$exp" \
  "${launch[@]}" --gpu "$num_jobs" "$exp/log/train_$phase.$(date +%Y%m%d-%H%M%S).log" \
  "${step[@]}" train "${config[@]}" --phase "$phase" --workers "$num_jobs" --init="$init" "$@"
