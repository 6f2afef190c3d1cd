# shellcheck shell=bash
# Sourced by every run.sh once it has set $recipe (its own folder) and its defaults. Reads the options,
# sets up the environment and moves to the work directory, where all stages run.
# shellcheck disable=SC2034  # run.sh and run_ctc.sh use the variables

: "${recipe:?}" "${config_yaml:?}" "${nj:?}" "${num_jobs:?}"
stage=0
stop_stage=9
corpus=
work_dir=$recipe
exp=exp/ctc
set=()
init=
detach=false
_arguments=("$@")
_was_given() { [[ " ${_arguments[*]-}" == *" --"${1/-/[-_]}* ]]; }
_only_once=corpus # whoever names two wants both

help_message="usage: $0 [options]

$(sed -n '2,/^$/s/^# \{0,1\}//p' "$0")

  --stage N, --stop-stage N   the first and the last stage to run
  --corpus DIR                a copy of the corpus; nothing is downloaded or written there
  --work-dir DIR              where data/ and exp/ go (default: the recipe's folder)
  --exp DIR                   the experiment, under the work directory (default: $exp)
  --config-yaml FILE          the configuration of all stages (default: ${config_yaml#"$recipe"/} of the recipe)
  --set \"a.b=1 c.d=2\"         changes to that configuration
  --nj N                      jobs for features, the audit and decoding (default: $nj)
  --num-jobs N                workers in stage 6; 1 continues on one worker (default: $num_jobs)
  --init MODEL                fine-tune from this model: a folder, or a name on the Hugging Face hub
  --detach true               submit the stages to Slurm as dependent jobs, and return; see cmd.sh

Stages: 0 environment and corpus, 1 data directories, 2 features, 3 tokens, 4 audit,
5 warm start, 6 model averaging, 7 language model and graph, 8 decoding and scoring, 9 report and export."

# shellcheck source=utils/parse_options.sh
. "$recipe/utils/parse_options.sh"

# bash runs a trap only between commands or during `wait`, so whatever takes long goes through `stoppable`.
_child='' _is_stopping=false
trap '_is_stopping=true; [ -n "$_child" ] || exit 75; kill -TERM "$_child" 2> /dev/null || true' INT TERM USR1
stoppable() {
  local status
  "$@" &
  _child=$!
  while status=0; wait "$_child" || status=$?; kill -0 "$_child" 2> /dev/null; do :; done
  _child=
  case $status in
    2 | 3) exit "$status" ;;
    130 | 138 | 143) exit 75 ;; # ended by one of those signals
  esac
  if $_is_stopping; then exit 75; fi
  return "$status"
}

[ $# -eq 0 ] || option_error "unexpected argument '$1'; options look like --stage 5 or --set \"a.b=1 c.d=2\"."
[[ $stage =~ ^[0-9]$ ]] || option_error "--stage takes a number from 0 to 9, not '$stage'."
[[ $stop_stage =~ ^[0-9]+$ ]] || option_error "--stop-stage takes a number, not '$stop_stage'."
[ "$stage" -le "$stop_stage" ] || option_error "--stage $stage is after --stop-stage $stop_stage; lower it."
[[ $nj =~ ^[1-9][0-9]*$ ]] || option_error "--nj takes a whole number of 1 or more, not '$nj'."
[[ $num_jobs =~ ^[1-9][0-9]*$ ]] || option_error "--num-jobs takes a whole number of 1 or more, not '$num_jobs'."
[[ -n $exp && $exp != -* ]] || option_error "--exp takes a folder such as exp/ctc, not '$exp'."
[ -n "$work_dir" ] || option_error "--work-dir is empty; name a folder."
[ -z "$corpus" ] || [ -d "$corpus" ] || option_error "--corpus $corpus is not a folder; name the unpacked corpus."
[[ -z $init || -d $init || $init == [[:alnum:]]*/* ]] ||
  option_error "--init $init is not a folder; name a model such as exp/ctc/final, or facebook/wav2vec2-base-960h."
# A recipe with options of its own checks them, and may choose its configuration by them, in this function.
if declare -F check_options > /dev/null; then check_options; fi
if [ ! -f "$config_yaml" ]; then
  [ ! -f "$recipe/$config_yaml" ] || option_error "there is no $config_yaml here; did you mean $recipe/$config_yaml?"
  option_error "--config-yaml $config_yaml is not a file; the recipe's own are in $recipe/conf."
fi

# Relative paths start at the caller's directory, which the stages are about to leave.
for _name in corpus work_dir config_yaml; do
  [[ -z ${!_name} || ${!_name} == /* ]] || printf -v "$_name" %s "$PWD/${!_name}"
done
for _name in PATH PYTHONPATH; do
  IFS=: read -ra _folders <<< "${!_name-}"
  _joined=
  for _folder in ${_folders[@]+"${_folders[@]}"}; do
    [[ $_folder == /* ]] || _folder=$PWD/$_folder
    _joined+=:$_folder
  done
  [ -z "$_joined" ] || export "$_name=${_joined#:}"
done
export BALLAST_CALLER_DIR=$PWD BALLAST_RECIPE_DIR=$recipe
export BALLAST_RECIPE_PROCESS=$HOSTNAME:$$ # the steps end when this process does
export BALLAST_MODEL_PATH=${BALLAST_MODEL_PATH:+$BALLAST_MODEL_PATH:}$PWD:$recipe

# shellcheck source=/dev/null
. "$recipe/path.sh"
# shellcheck source=egs/demo/cmd.sh
. "$recipe/cmd.sh"
export PATH=$recipe/utils:$PATH
command -v ballast > /dev/null || option_error "there is no ballast command on PATH; correct $recipe/path.sh."

config=(--config-yaml="$config_yaml" --set="${set[*]-}")
ballast step config "${config[@]}" > /dev/null
# A release may change a recipe's defaults, and an experiment that exists then keeps its own settings.
_exp=$exp
[[ $_exp == /* ]] || _exp=$work_dir/$_exp
_names_config=false
! _was_given config-yaml || _names_config=true

mkdir -p "$work_dir" 2> /dev/null || option_error "cannot make the folder $work_dir; choose another --work-dir."
[ -z "$init" ] || init=$(ballast step init-model -- "$init" "$work_dir/pretrained")

_may_have_gpu() { [[ ${cuda_cmd%% *} != *run.p[ly] ]] || nvidia-smi -L > /dev/null 2>&1; }

# A published model brings its own configuration. Call this again when more is known of the data.
fit_config_to_init() {
  if [ -z "$init" ] || $_names_config; then return 0; fi
  local has_gpu=true
  _may_have_gpu || has_gpu=false
  config_yaml=$(ballast step init-config "${config[@]}" --gpu "$has_gpu" "$init" "$work_dir/data/train" "$_exp")
  config[0]=--config-yaml=$config_yaml
}
fit_config_to_init
if [ -f "$_exp/config.yaml" ] && ! $_names_config; then
  config_yaml=$(ballast step config-file "${config[@]}" "$_exp")
  config[0]=--config-yaml=$config_yaml
fi

# So large a model keeps a CPU's cores busy by itself, and each further worker would hold a copy of it.
if [ -f "$_exp/fine_tuning.yaml" ] && ! _was_given num-jobs && ! _may_have_gpu; then
  num_jobs=1
fi

# shellcheck source=steps/detach.sh
if $detach; then . "$recipe/steps/detach.sh"; fi
cd "$work_dir" || exit

# if begin_stage 2 "features"; then ...; fi
begin_stage() {
  [ "$stage" -le "$1" ] && [ "$1" -le "$stop_stage" ] && echo "== Stage $1: $2"
}
