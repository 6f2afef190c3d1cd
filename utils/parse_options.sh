# shellcheck shell=bash
# Kaldi-style options. Give each option a lower-case variable with its default, then source this file:
#
#   help_message="usage: $0 [--num-jobs N] DATA"
#   num_jobs=1
#   . utils/parse_options.sh     # --num-jobs 4 or --num-jobs=4 sets $num_jobs; the rest stays in "$@"
#
# A variable whose default is true or false takes only those. An array collects every value given for it.
# Any other keeps its last value, with a warning if that replaces another; or refuses a second value, if the
# script lists its name in $_only_once. --help prints $help_message. Values are assigned, never evaluated.

option_error() {
  echo "${0##*/}: $1" >&2
  exit 2
}

# Prints the option nearest to $1, or else how to list them.
suggest_option() {
  compgen -v | grep -E '^[a-z][a-z0-9_]*$' | grep -vxFf <(compgen -e; echo help_message) | python3 -c '
import difflib, sys
nearest = difflib.get_close_matches(sys.argv[1], sys.stdin.read().replace("_", "-").split(), n=1)
print(f"did you mean --{nearest[0]}?" if nearest else "--help lists the options.")' "$1"
}

_given=
while [ $# -gt 0 ]; do
  case $1 in
    -h | --help)
      echo "${help_message:-"usage: see the top of $0"}"
      exit 0
      ;;
    --)
      shift
      break
      ;;
    --*) _option=${1%%=*} ;;
    *) break ;;
  esac

  _name=${_option#--}
  _name=${_name//-/_}
  if ! [[ $_name =~ ^[[:lower:]][[:lower:][:digit:]_]*$ ]] || ! _declared=$(declare -p "$_name" 2> /dev/null); then
    option_error "unknown option $_option; $(suggest_option "${_option#--}")"
  fi

  if [[ $1 == *=* ]]; then
    _value=${1#*=}
    shift
  elif [ $# -ge 2 ]; then
    _value=$2
    shift 2
  else
    option_error "$_option needs a value, as in '$_option VALUE'."
  fi

  if [[ $_declared == "declare -a"* ]]; then
    # Only the name is evaluated, and it has been checked.
    eval "$_name+=(\"\$_value\")"
  elif [[ ${!_name} =~ ^(true|false)$ && ! $_value =~ ^(true|false)$ ]]; then
    option_error "$_option takes true or false, not '$_value'."
  else
    if [[ "$_given " == *" $_name "* && -n ${!_name} && ${!_name} != "$_value" ]]; then
      [[ " ${_only_once-} " != *" $_name "* ]] ||
        option_error "$_option takes one value, not both '${!_name}' and '$_value'; give it once."
      echo "${0##*/}: warning: $_option is given twice; '$_value' counts, and '${!_name}' does not." >&2
    fi
    _given+=" $_name"
    printf -v "$_name" %s "$_value"
  fi
done
unset _option _name _declared _value _given
