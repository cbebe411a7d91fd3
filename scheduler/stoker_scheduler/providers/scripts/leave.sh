# Undoes join.sh, however far that had got. What the set-up script did stays.
leave_systemd() {
    [ ! -e $units/stoker-agent.service ] || systemctl disable --now stoker-agent
    [ ! -e "$1/bin" ] || /opt/stoker/bin/stoker down "$1"
    [ ! -e $units/stoker-jobs.service ] || systemctl stop stoker-jobs
    [ -e "$1/pool/installed-units" ] || return 0
    find /usr/local/bin -maxdepth 1 -lname "$1/*" -delete
    for unit in "$1"/pool/source/deploy/systemd/*.service; do rm -f "$units/${unit##*/}"; done
    systemctl daemon-reload
    [ ! -e "$1/pool/installed-stoker" ] || rm -rf /opt/stoker
    [ ! -e "$1/pool/installed-link" ] || rm -f /usr/local/bin/stoker
}

main() {
    for folder in "$own_folder" "$system_folder"; do
        is_ours "$folder" || continue
        # A start that the controller gave up on may still be at work.
        end_group "$folder/pool/joining"
        end_group "$folder/pool/supervisor"
        if [ "$folder" = "$system_folder" ]; then
            leave_systemd "$folder"
        elif [ -e "$folder/bin" ]; then
            "$(cat "$folder/pool/stoker")" down "$folder"
        fi
        # The mark goes last, so that a second try can finish.
        find "$folder" -mindepth 1 -maxdepth 1 ! -name pool -exec rm -rf --one-file-system {} +
        rm -rf --one-file-system "$folder"
    done
}

main </dev/null
