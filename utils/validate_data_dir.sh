#!/usr/bin/env bash
# Checks that the tables of a Kaldi data directory agree. `ballast audit` also reads the audio.
#
#   utils/validate_data_dir.sh data/train

exec ballast step validate "$@"
