# Makes this machine a node. printf is built into the shell, so the token is on no command line.
has_systemd() {
    [ -z "$parent$stoker" ] && [ "$(id -u)" = 0 ] && systemctl daemon-reload 2>/dev/null
}

claim() {
    folder=$1
    is_ours "$folder" || [ -z "$(ls -A "$folder" 2>/dev/null)" ] ||
        fail "$folder is in use, and not by this pool: remove it, or choose another place with --option dir=FOLDER"
    mkdir -p "$folder/pool"
    echo "$owner" >"$folder/pool/owner"
    stamp $$ >"$folder/pool/joining"
    export STOKER_DIR="$folder"
}

unpack() {
    (umask 077 && printf %s "$1" | base64 -d >"$2" && chmod 700 "$2")
}

# Its output stays on the machine, since it may be long. The last line goes to the pool.
logged() {
    what=$1
    shift
    (umask 077 && : >"$folder/pool/log")
    "$@" >>"$folder/pool/log" 2>&1 || fail "$what exited with status $?: $(grep . "$folder/pool/log" | tail -n 1)"
}

# The set-up script runs before the folder is chosen, since it may be what installs Stoker and its units.
set_up() {
    [ -n "$setup" ] || return 0
    claim "$own_folder"
    unpack "$setup" "$folder/pool/setup"
    logged "the set-up script" env STOKER_NODE="$node" STOKER_POOL="$pool" "$folder/pool/setup"
}

prepare() {
    claim "$1"
    [ -z "$notice" ] || unpack "$notice" "$folder/spot-notice"
}

unpack_source() {
    [ -n "$source" ] || fail "Stoker is not installed on $node: see \"Installing Stoker\" in docs/providers.md"
    mkdir -p "$folder/pool/source"
    printf %s "$source" | base64 -d | tar -xz --no-same-owner -C "$folder/pool/source"
}

join_by() {
    printf %s "$token" | logged "joining" "$@"
}

group_of() {
    stamp "$1" | cut -d ' ' -f 2
}

start_under_systemd() {
    ! is_ours "$own_folder" || rm -rf "$own_folder"
    prepare "$system_folder"
    if [ -e $units/stoker-agent.service ]; then
        join_by /opt/stoker/bin/stoker agent --join - --join-only
        systemctl enable --now stoker-agent
        return
    fi
    unpack_source
    touch "$folder/pool/installed-units"
    [ -e /usr/local/bin/stoker ] || touch "$folder/pool/installed-link"
    [ -e /opt/stoker ] || touch "$folder/pool/installed-stoker"
    join_by "$folder/pool/source/deploy/install" stoker agent --join -
}

start_by_itself() {
    prepare "$own_folder"
    [ -n "$stoker" ] || stoker=$(command -v stoker || command -v /opt/stoker/bin/stoker) || {
        unpack_source
        logged "making a virtual environment" "$folder/pool/source/deploy/make-venv" "$folder/pool/venv"
        logged "pip" "$folder/pool/venv/bin/pip" install --quiet --no-cache-dir \
            --constraint "$folder/pool/source/constraints.txt" "$folder/pool/source[tune]"
        stoker=$folder/pool/venv/bin/stoker
    }
    echo "$stoker" >"$folder/pool/stoker"
    end_group "$folder/pool/supervisor"
    join_by "$stoker" agent --join - --join-only
    setsid sh -c 'while [ -e "$2/pool" ]; do "$1" agent "$2"; sleep 1; done' sh "$stoker" "$folder" \
        >>"$folder/agent-$node.log" 2>&1 &
    # Until it has a session of its own, its group is this script's.
    while [ "$(group_of $!)" = "$(group_of $$)" ]; do sleep 0.1; done
    stamp $! >"$folder/pool/supervisor"
}

main() {
    set_up
    if has_systemd && { [ -e $units/stoker-agent.service ] || [ -n "$source" ]; }; then
        start_under_systemd
    else
        start_by_itself
    fi
    rm -f "$folder/pool/joining"
}

# The script itself may be coming in on stdin.
main </dev/null
