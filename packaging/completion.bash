# Completion of runnel for bash. The commands, flags and choices come from its own help.
_runnel() {
  local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} words
  if ((COMP_CWORD == 1)); then
    words="--help --version $("$1" --help | sed -nE 's/^  ([a-z]+)  .*/\1/p')"
  elif [[ " ${COMP_WORDS[*]:1:COMP_CWORD-1} " == *" -- "* || ! ${COMP_WORDS[1]} =~ ^[a-z]+$ ]]; then
    words=
  elif [[ $word == -* ]]; then
    words=$("$1" "${COMP_WORDS[1]}" --help 2> /dev/null | sed -nE 's/^  (-h,)?(--[a-z-]+).*/\2/p')
  elif [[ $previous =~ ^--[a-z-]+$ ]]; then
    words=$("$1" "${COMP_WORDS[1]}" --help 2> /dev/null | sed -nE "s/^  $previous [A-Z]*:\{([a-z,]+)\}.*/\1/p" | tr , ' ')
  fi
  # With no match, bash completes a file's name.
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}
complete -o default -F _runnel runnel
