# shellcheck shell=bash
# The pipe for each kind of step in a plan. Each reads the step's document from stdin.

step_prepare() { milner-vm prepare; }
step_wait() { milner-talos wait; }
step_tidy() { milner-vm tidy; }
step_wipe() { milner-vm wipe | milner-net release; }
step_remove() { milner-talos leave | milner-vm wipe | milner-net release; }
step_restart() { stop_with restart; }
step_replace() { stop_with replace; }

stop_with() {
    milner-talos apply --no-wait --skip-unapproved | milner-talos drain | milner-net apply | milner-vm "$1"
}

# The watch runs beside the Talos stages, and whichever fails first ends the step.
step_apply() {
    local doc
    doc=$(milner-talos secrets | milner-net apply | milner-vm apply)
    milner-vm watch <<<"$doc" 9<&- &
    local watch=$!
    beside milner-talos apply --skip-unapproved --until-bootstrap <<<"$doc"
    beside milner-talos bootstrap <<<"$doc"
    beside milner-talos apply --skip-unapproved <<<"$doc"
    beside milner-talos wait <<<"$doc"
    kill "$watch" 2>/dev/null || true
    wait "$watch" || true
}

beside() {
    "$@" <&0 &
    local stage=$!
    while kill -0 "$stage" 2>/dev/null; do wait -n; done
    wait "$stage"
}

# Jobs in the background outlive a failure and ignore Ctrl-C.
trap 'jobs -p | xargs -r kill 2>/dev/null || true' EXIT
