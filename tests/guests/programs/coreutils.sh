# Everyday tools, on the system's files and on files of their own.

sha256sum /usr/bin/bash
seq 200000 | sort --parallel=2 -S 1M -r | md5sum
find /usr/include/linux -name '*.h' -size +40k | sort
grep -rc ioctl /usr/include/linux/usb | sort
realpath /bin/../bin/sh
date -ud @86400
nproc
id -u

mkdir -p tree/a/b
seq 1000 >tree/a/numbers
ln tree/a/numbers tree/hard
ln -s a/numbers tree/soft
truncate -s 1M tree/sparse
install -m 750 /usr/bin/true tree/a/b/program
touch -d @1000000000 tree/hard
cp -a tree copy
mv copy moved
stat -c '%N %F %a %h %s %Y' moved/hard
diff -r tree moved
tar czf tree.tar.gz --sort=name tree
rm -r tree
tar xvzf tree.tar.gz
tree/a/b/program
dd if=tree/soft bs=7 skip=3 count=2 status=none | od -c
sed -i '/5/d' tree/a/numbers
wc tree/a/numbers tree/hard
split -n 3 tree/hard part.
tac part.* | tail -n 2
timeout 0.05 sleep 100 || echo "timed out: $?"
ls -R moved
