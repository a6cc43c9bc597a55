# util-linux's tools make, list and remove objects that outlive their creators.
# test: graphene-only
# test: needs SHARED_MEMORY
ipcmk -Q -S 3 -M 5000 -p 0640 >/dev/null
[ "$(ipcs -q | awk '/^0x/ { print $2, $4, $5, $6 }')" = "0 640 0 0" ]
[ "$(ipcs -s | awk '/^0x/ { print $2, $4, $5 }')" = "0 640 3" ]
[ "$(ipcs -m | awk '/^0x/ { print $2, $4, $5, $6 }')" = "0 640 5000 0" ]
[ "$(cat /proc/sysvipc/{msg,sem,shm} | wc -l)" = 6 ]
[ "$(cat /proc/sys/kernel/msgmax)" = 8192 ]
ipcrm --all
[ "$(cat /proc/sysvipc/{msg,sem,shm} | wc -l)" = 3 ]
