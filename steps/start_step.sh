# shellcheck shell=bash
# Sourced by every step once it has set its own defaults and $arguments, the names of its positional
# arguments. Adds the options that all steps take, and reads them.
# shellcheck disable=SC2034  # the steps use the variables

: "${arguments:?}"
cmd=run.py     # runs the jobs; see cmd.sh
config_yaml=   # the configuration
set=           # changes to it, as "a.b=1 c.d=2"

help_message="usage: $0 [--cmd CMD] [--config-yaml FILE] [--set CHANGES] [options] $arguments

$(sed -n '2,/^$/s/^# \{0,1\}//p' "$0")"

_utils=$(cd "$(dirname "$0")/../utils" && pwd)
PATH=$PATH:$_utils
# shellcheck source=utils/parse_options.sh
. "$_utils/parse_options.sh"
# Arguments in brackets may follow the others.
_needed=$(wc -w <<< "${arguments%%\[*}")
[[ $# -eq $_needed || ($# -gt $_needed && $arguments == *\[*) ]] || option_error "it takes $arguments; see --help."

# Kaldi's queue.pl quotes only arguments that hold a space, and passes on no variable but PATH.
config=(--config-yaml="$config_yaml" --set="$set ")
step=(env)
for _name in BALLAST_CALLER_DIR BALLAST_MODEL_PATH PYTHONPATH; do
  [ -z "${!_name-}" ] || step+=("$_name=${!_name}")
done
step+=(ballast step)
read -ra launch <<< "$cmd"
command -v "${launch[0]-}" > /dev/null || option_error "there is no command '$cmd' to run jobs with; correct cmd.sh."

# run_and_show [RESOURCES] LOG COMMAND...: runs one short job, and prints what it printed.
run_and_show() {
  "${launch[@]}" "$@"
  while [[ $1 == --* ]]; do shift 2; done
  sed '/^#/d' "$1"
}
