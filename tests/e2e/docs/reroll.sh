#!/bin/bash
# Stands for reroll and ops/run in the docs' commands, and fits each job to the tiny model.
set -euo pipefail
[ $# != 0 ] || set -- run configs/quickstart.yaml
# An unknown command or flag is refused before --help is reached.
[ -z "${ONLY_PARSE:-}" ] || exec "$REAL_REROLL" "$@" --help

if [ "$1" = view ]; then
  read -r address < <("$REAL_REROLL" "$@" --listen 0)
  exec curl --fail --silent --output /dev/null "$address"
fi

if [[ ${2:-} = *.yaml ]]; then
  config=$("$REAL_REROLL" check "$2" --json 2>/dev/null || true)
  # The tiny model takes a token for each byte.
  if [[ $config = *'"prompt_length"'* ]]; then
    set -- "$@" prompt_length=512
  elif [[ $config = *'"sequence_length"'* ]]; then
    set -- "$@" sequence_length=2048
  fi
  # These pages look at no particular step.
  [[ $2 = *quickstart.yaml || $2 = rl.yaml ]] || set -- "$@" max_steps=2
  [[ $2 != rl.yaml ]] || set -- "$@" response_length=4
  set -- "$@" threads=1
fi
exec "$REAL_REROLL" "$@"
