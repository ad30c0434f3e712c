# Prepares another host, over the user's SSH. The scripts travel on the command line, so none is left there.
# shellcheck shell=bash disable=SC2154 # scripts/setup sets scripts

# set_up_host NAME: NAME is a host of the config, or else an SSH destination.
set_up_host() {
    local uri
    [[ $1 != -* && ($# == 1 || $2 == --config*) ]] || die "usage: $SETUP host [NAME [--config FILE]]"
    uri=$(configured_hosts | awk -v name="$1" '$1 == name { print $2 }')
    case $uri in
        '') set_up_over_ssh "$1" ;;
        qemu+ssh://*) set_up_at_uri "$uri" ;;
        *) need_host; need_link ;;
    esac
}

set_up_at_uri() {
    local authority=${1#qemu+ssh://} key=()
    # A URI escapes with % what printf does with \x.
    [[ ! $1 =~ [?\&]keyfile=([^\&]+) ]] || key=(-i "$(printf %b "${BASH_REMATCH[1]//%/\\x}")")
    set_up_over_ssh "ssh://${authority%%/*}" "${key[@]}"
}

# set_up_over_ssh DESTINATION [OPTION...]
set_up_over_ssh() {
    local destination=$1 options=("${@:2}") packed
    need_ssh
    # sudo asks for the password on a terminal.
    [[ ! -t 0 ]] || options+=(-t)
    packed=$(remote_script | base64 -w 0)
    say "preparing $destination"
    # The login shell may be any, so it sees only a word in single quotes.
    # shellcheck disable=SC2029 # packed is to be expanded here
    ssh "${options[@]}" -- "$destination" "bash -c 'eval \"\$(echo $packed | base64 -d)\"' setup" ||
        die "$destination is not prepared; mend what is shown above, and run this again"
    say "$destination is ready"
}

remote_script() {
    echo 'set -euo pipefail'
    declare -p SYSTEM_PATH HOOK HOOK_FOLDER LIBVIRT_HOOK_FOLDER hook_text
    declare -f die await
    cat "$scripts"/setup.d/{packages,host,link}.sh
    # shellcheck disable=SC2016 # for the other host
    printf '%s\n' 'PATH+=:$SYSTEM_PATH' detect_system need_libvirt need_link join_group
}
