# shellcheck shell=bash
# Completes the recipes' names, and then files.
_milner() {
    ((COMP_CWORD > 1)) || mapfile -t COMPREPLY < <(compgen -W "setup $(milner --summary)" -- "$2")
}
complete -o default -F _milner milner
