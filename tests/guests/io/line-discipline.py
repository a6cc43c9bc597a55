"""What a pty echoes and delivers for the same keys, under many settings. Linux's output is the oracle."""

import os
import select
import termios
from termios import ECHO, ECHOCTL, ECHOE, ECHOKE, ECHONL, ICANON, ICRNL, IEXTEN, IGNCR, INLCR, ISIG, NOFLSH, OPOST

INPUT, OUTPUT, LOCAL = 0, 1, 3
IUTF8 = 0o40000


def chunks(fd):
    found = []
    while select.select([fd], [], [], 0)[0]:
        found.append(os.read(fd, 8192))
    return found


def show(keys, toggles=(), printed=b""):
    master, slave = os.openpty()
    settings = termios.tcgetattr(slave)
    for word, flags in toggles:
        settings[word] ^= flags
    termios.tcsetattr(slave, termios.TCSANOW, settings)
    os.write(slave, printed)
    echo = b"".join(chunks(master))
    os.write(master, keys)
    # Linux takes keys in the background, and catches up when a poll finds nothing to read.
    lines = chunks(slave)
    print(keys[:40], [line[-40:] for line in lines], sum(map(len, lines)), (echo + b"".join(chunks(master)))[-200:])
    os.close(master)
    os.close(slave)


show(b"one\rtwo\nunfinished")
show(b"abc\x7f\x7fd\x7f\x7f\x7fe\n")
show(b"a\x01\tb\x7f\x7f\x7f\n", printed=b"$ ")
show(b"first  second_2 \x17x\x17\x17y\n")
show(b"gone\x15kept\n")
show(b"gone\x15kept\n", [(LOCAL, ECHOKE)])
show(b"ab\x7fc\n", [(LOCAL, ECHOE)])
show(b"\x04ab\x04\x04c\n")
show(b"\x16\x03\x16\x7f\x16\r\n")
show(b"ab\x12c\n")
show(b"a\x17\x16\x12\n", [(LOCAL, IEXTEN)])
show(b"kept\x03\x1c\x1amore\n", [(LOCAL, NOFLSH)])
show(b"\x03\x1b\n", [(LOCAL, ISIG | ECHOCTL)])
show(b"secret\n", [(LOCAL, ECHO | ECHONL)])
show("é€\x7f\n".encode(), [(INPUT, IUTF8)])
show(b"a\rb\n", [(INPUT, IGNCR)])
show(b"a\nb\r\x04", [(INPUT, INLCR | ICRNL)])
show(b"a\x7f\x04\r\n", [(LOCAL, ICANON)])
show(b"x" * 5000 + b"\n", [(LOCAL, ECHO)])
show(b"", printed=b"a\tb\r\n")
show(b"", [(OUTPUT, OPOST)], b"a\nb")
show(b"", [(OUTPUT, termios.XTABS | termios.OCRNL | termios.ONOCR)], b"\rabc\td\r\n\te")
