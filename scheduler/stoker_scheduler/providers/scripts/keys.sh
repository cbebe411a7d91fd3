# Gives the account that runs it exactly the pool's $keys. Its other keys stay as they are.
set_keys() (
    umask 077
    folder=$(getent passwd "$(id -u)" | cut -d : -f 6)/.ssh
    file=$folder/authorized_keys
    label=" stoker-pool:$owner"
    [ -n "$keys" ] || grep -qsF "$label" "$file" || exit 0
    mkdir -p "$folder"
    touch "$file"
    # Through a draft, so that a full disk locks nobody out.
    file=$(readlink -f "$file")
    { grep -vF "$label" "$file" || [ $? = 1 ]; } >"$file.stoker"
    [ -z "$keys" ] || printf '%s\n' "$keys" | sed "s/\$/$label/" >>"$file.stoker"
    mv "$file.stoker" "$file"
)

set_keys
