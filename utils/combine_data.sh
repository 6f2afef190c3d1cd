#!/usr/bin/env bash
# Joins data directories into the one that is named first.
#
#   utils/combine_data.sh data/both data/a data/b

exec ballast step combine "$@"
