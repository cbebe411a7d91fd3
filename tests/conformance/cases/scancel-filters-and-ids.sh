# A filter that spares a named job is no error; signals to ended jobs are, unless -Q; -i asks first.
fails() { local said; said=$("$@" 2>&1); echo "exit $?${said:+, with a message}"; }
ended=$(submit --wrap true)
finish "$ended"
a=$(submit -H -J a --wrap true)
b=$(submit -H -J b --wrap true)
left() { echo "left: $(squeue -h -S j -o %j | paste -sd' ')"; }
fails scancel -n other "$a"
fails scancel -t RUNNING "$a"
fails scancel -n a 9999999
fails scancel -n ''
fails scancel -s USR1 "$ended"
fails scancel -Q "$ended"
left
echo n | scancel -i "$a" | mask "$a"
echo
echo y | scancel -i "$b" | mask "$b"
echo
left
fails scancel -s KILL "$a"
left
