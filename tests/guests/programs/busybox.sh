# BusyBox: one executable at a fixed address, and a shell that runs its other tools.

busybox sh -eu <<'SCRIPT'
busybox md5sum /usr/bin/bash
busybox mkdir -p a/b
busybox seq 5000 >a/b/numbers
busybox awk '{ sum += $1 } END { print sum }' a/b/numbers
busybox tar czf a.tgz a
busybox rm -r a
busybox tar xzf a.tgz
busybox find a -type f | busybox xargs busybox wc -l
(exit 3) || echo "status $?"
SCRIPT
