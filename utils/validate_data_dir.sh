#!/usr/bin/env bash
# Checks a Kaldi data directory of audio and transcripts, as stage 2 will read it.
#
#   utils/validate_data_dir.sh data/train

exec ballast step validate "$@"
