#!/usr/bin/env bash
# Writes data/train/split4/1 to 4, keeping each speaker in one part. --per-utt writes split4utt instead.
#
#   utils/split_data.sh [--per-utt] data/train 4

exec ballast step split "$@"
