# Every script is the settings of bootstrap.py, then this, then its own part.
set -eu
umask 022
cd /

fail() {
    echo "$1" >&2
    exit 1
}

system_folder=/var/lib/stoker
units=/etc/systemd/system
if [ -n "$parent" ]; then
    own_folder=$parent/stoker-$node
elif [ "$(id -u)" = 0 ]; then
    own_folder=/var/lib/stoker-$node
else
    own_folder=$HOME/.local/state/stoker-$node
fi

# Nothing is ever changed or removed in a folder that this pool has not made.
is_ours() {
    [ "$(cat "$1/pool/owner" 2>/dev/null)" = "$owner" ]
}

# A process's group and when it started, which tells it from a later one of the same number.
stamp() {
    echo "$1 $(sed 's/.*) //' "/proc/$1/stat" | cut -d ' ' -f 3,20) $(cat /proc/sys/kernel/random/boot_id)"
}

# That of the process whose stamp is in this file, if it still runs.
end_group() {
    [ -s "$1" ] && read -r pid group _ <"$1" && [ "$(stamp "$pid" 2>/dev/null)" = "$(cat "$1")" ] || return 0
    kill -s KILL -- "-$group" || true
}
