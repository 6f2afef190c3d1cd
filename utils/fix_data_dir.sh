#!/usr/bin/env bash
# Sorts a data directory in place, and keeps the utterances that all its tables list.
# The old tables go to .backup in it.
#
#   utils/fix_data_dir.sh data/train

exec ballast step fix "$@"
