"""Makes seeded random calls on a few names, and prints each outcome, which must be Linux's.

As root it also takes turns at being other users.
"""

import ctypes
import errno
import os
import random
import stat
import sys

NAMES = ["a", "b", "c"]
OPEN_FLAGS = [os.O_CREAT, os.O_CREAT, os.O_EXCL, os.O_TRUNC, os.O_NOFOLLOW, os.O_DIRECTORY, os.O_PATH]
MODES = [0o777, 0o777, 0o755, 0o755, 0o700, 0o1777, 0o2775, 0o6755, 0o555, 0o644, 0o711]
IS_ROOT = os.geteuid() == 0
libc = ctypes.CDLL(None, use_errno=True)
dice = random.Random(int(sys.argv[1]) if sys.argv[1:] else 1)


def path():
    names = [dice.choice(NAMES) for _ in range(dice.choice([1, 1, 1, 2, 2, 3]))]
    return "/".join(names) + dice.choice([""] * 12 + ["/", "/.", "/../a"])


def shown(info):
    owner = (info.st_uid, info.st_gid) if IS_ROOT else ()
    return stat.filemode(info.st_mode), stat.S_ISREG(info.st_mode) and (info.st_nlink, info.st_size), owner


def open_and_write(name, flags, mode):
    fd = os.open(name, flags, mode)
    try:
        if flags & os.O_ACCMODE and not flags & os.O_PATH:
            os.write(fd, b"x")
        return shown(os.fstat(fd))
    finally:
        os.close(fd)


def raw(function, *arguments):
    encoded = [argument.encode() if isinstance(argument, str) else argument for argument in arguments]
    if getattr(libc, function)(*encoded) < 0:
        raise OSError(ctypes.get_errno(), function)


def call():
    """A function and its arguments. The empty path and absolute ones are left out, so nothing leaves the directory."""
    flags = dice.choice([os.O_RDONLY, os.O_WRONLY, os.O_RDWR]) | sum(set(dice.sample(OPEN_FLAGS, dice.randrange(3))))
    user = dice.choice([-1, 0, 1001, 1002]) if IS_ROOT else -1
    group = dice.choice([-1, 0, 1001, 1002]) if IS_ROOT else -1
    cwd = -100
    return dice.choice(
        [
            (os.mkdir, path(), dice.choice(MODES)),
            (os.mkdir, path(), dice.choice(MODES)),
            (open_and_write, path(), flags, dice.choice(MODES)),
            (open_and_write, path(), flags, dice.choice(MODES)),
            (os.symlink, path(), path()),
            (raw, "linkat", cwd, path(), cwd, path(), dice.choice([0, 0x400])),
            (raw, "renameat2", cwd, path(), cwd, path(), dice.choice([0, 0, 1, 2])),
            (raw, "faccessat", cwd, path(), dice.randrange(8), dice.choice([0, 0x200])),
            (os.unlink, path()),
            (os.rmdir, path()),
            (os.chmod, path(), dice.choice(MODES)),
            (os.lchown, path(), user, group),
            (os.truncate, path(), 3),
            (os.utime, path(), dice.choice([None, (1, 2)])),
            (os.readlink, path()),
            (os.stat, path()),
            (os.lstat, path()),
            (os.listdir, path()),
        ]
    )


def become(user):
    os.seteuid(0)
    os.setegid(user)
    os.seteuid(user)


def play(users):
    for _ in range(150):
        user = dice.choice(users)
        function, *arguments = call()
        # Whether a user may link to another's file is a setting of the host's.
        if IS_ROOT:
            become(0 if arguments[0] == "linkat" else user)
        try:
            outcome = function(*arguments)
        except OSError as error:
            outcome = errno.errorcode[error.errno]
        if isinstance(outcome, os.stat_result):
            outcome = shown(outcome)
        print(user, function.__name__, arguments, sorted(outcome) if isinstance(outcome, list) else outcome)


os.umask(0)
if IS_ROOT:
    os.setgroups([])
top = os.open(".", os.O_RDONLY)
for game in range(12):
    if IS_ROOT:
        become(0)
    os.mkdir(str(game), 0o777, dir_fd=top)
    os.fchdir(os.open(str(game), os.O_RDONLY, dir_fd=top))
    play([0] if game < 4 else [0, 1001, 1002])
