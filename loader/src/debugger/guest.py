"""Runs inside gdb: starts a sandbox, attaches to its program, and keeps the guest's symbols and registers in view.

libos/src/debugger.rs is the other half. It raises SIGILL outside the guest's addresses for each event.
"""

import contextlib
import os
import signal
import struct
import subprocess
import time
from pathlib import Path
from typing import Any

import gdb  # type: ignore
import gdb.unwinder  # type: ignore

REGISTERS = "r8 r9 r10 r11 r12 r13 r14 r15 rdi rsi rbp rbx rdx rax rcx rsp rip".split()
PROGRAM_LOADED = 0
PT_LOAD = 1


def quietly(command: str) -> None:
    gdb.execute(command, to_string=True)


def register(name: str) -> int:
    return int(gdb.newest_frame().read_register(name)) % 2**64


def read_word(address: int) -> int:
    return int.from_bytes(gdb.selected_inferior().read_memory(address, 8).tobytes(), "little")


def load_bias(path: Path, start: int, offset: int) -> int | None:
    """How far an ELF file was moved, if the code at this offset in it is mapped at `start`."""
    with path.open("rb") as file:
        magic, table, entry_size, count = struct.unpack("<4s28xQ14xHH", file.read(58).ljust(58))
        for index in range(count if magic == b"\x7fELF" else 0):
            file.seek(table + index * entry_size)
            kind, flags, at, address, size = struct.unpack("<IIQQ8xQ", file.read(40).ljust(40))
            if kind == PT_LOAD and flags & 1 and at & ~0xFFF <= offset < at + size:
                return int(start - offset - (address - at))
    return None


class Guest:
    """What the libOS has said of itself, and the files whose symbols gdb has."""

    def __init__(self) -> None:
        self.end = 0
        self.cpu_slot = 0
        self.registers_offset = 0
        self.loaded: set[tuple[str, int]] = set()

    def code(self) -> set[tuple[str, int]]:
        """The path and bias of each file whose code is mapped."""
        process, found = Path(f"/proc/{gdb.selected_inferior().pid}"), set[tuple[str, int]]()
        for line in os.fsdecode((process / "maps").read_bytes()).split("\n")[:-1]:
            span, rights, offset, _, inode, name = (line + " -").split(maxsplit=5)
            start = int(span.split("-")[0], 16)
            inside = name[:-2].removeprefix("/view")
            # The guest chooses its files' names, and they go into a command.
            if "x" not in rights or start >= self.end or not inside.startswith("/") or not inside.isprintable():
                continue
            for path in Path(inside), Path(f"{process}/root{inside}"):
                with contextlib.suppress(OSError):
                    bias = load_bias(path, start, int(offset, 16)) if path.stat().st_ino == int(inode) else None
                    if bias is not None:
                        found.add((str(path), bias))
                        break
        return found

    def refresh(self, is_new_program: bool = False) -> None:
        code = self.code()
        with gdb.with_parameter("confirm", False):
            # `remove-symbol-file` can crash gdb 13, so they all go.
            if is_new_program or self.loaded - code:
                self.loaded.clear()
                quietly("symbol-file")
            for path, bias in sorted(code - self.loaded):
                self.loaded.add((path, bias))
                escaped = "".join(c if c.isalnum() or c == "/" else "\\" + c for c in path)
                with contextlib.suppress(gdb.error):
                    quietly(f"add-symbol-file {escaped} -o {bias:#x}")


def host_signal() -> int:
    return int(gdb.parse_and_eval("$_siginfo.si_signo"))


class Stops(gdb.Function):  # type: ignore
    """Whether a signal of the host's is worth a stop: a fault of the guest's, or an event of the libOS's."""

    def invoke(self) -> bool:
        return register("rip") < guest.end or host_signal() == signal.SIGILL


def answer_stop() -> None:
    """Takes in an event, or shows a signal. gdb can't change its symbols while it evaluates a condition."""
    is_first, is_event = guest.end == 0, register("rip") >= guest.end
    number = register("rdi") if is_event else host_signal()
    if is_event:
        guest.cpu_slot, guest.registers_offset, guest.end = register("rsi"), register("rdx"), register("rcx")
        quietly("set $rax = 1")
    guest.refresh(is_new_program=number == PROGRAM_LOADED)
    gdb.set_convenience_variable("_graphene_goes_on", number == PROGRAM_LOADED and not is_first)
    if number != PROGRAM_LOADED:
        name = signal.Signals(number).name if number < signal.SIGRTMIN else number
        print(f"\nProgram received signal {name}, {signal.strsignal(number)}.")
        gdb.execute(f"frame {int(is_event)}")


class Libraries(gdb.Breakpoint):  # type: ignore
    """The dynamic loader calls this function after each change to its list."""

    def stop(self) -> bool:
        """Symbols can be added here, but dropped only after a stop."""
        has_unloaded = bool(guest.loaded - guest.code())
        if not has_unloaded:
            guest.refresh()
        return has_unloaded


class FrameId:
    def __init__(self, sp: Any, pc: Any) -> None:
        self.sp, self.pc = sp, pc


class LibOs(gdb.unwinder.Unwinder):  # type: ignore
    """Shows all of the libOS as one frame, which the guest has called."""

    def __call__(self, frame: Any) -> Any:
        pc = frame.read_register("rip")
        if not 0 < guest.end <= int(pc) % 2**64 or frame.level() > 0:
            return None
        cpu = read_word(int(frame.read_register("gs_base")) + guest.cpu_slot)
        if cpu == 0:
            return None
        caller = frame.create_unwind_info(FrameId(gdb.Value(0).cast(pc.type), pc))
        for index, name in enumerate(REGISTERS):
            value = gdb.selected_inferior().read_memory(cpu + guest.registers_offset + 8 * index, 8)
            caller.add_saved_register(name, gdb.Value(value, frame.read_register(name).type))
        return caller


class Run(gdb.Command):  # type: ignore
    """Let the program go on. It has been started already."""

    def invoke(self, _argument: str, _from_tty: bool) -> None:
        gdb.execute("continue")


def find_picoprocess(parent: int) -> int | None:
    with contextlib.suppress(OSError):
        for child in map(int, Path(f"/proc/{parent}/task/{parent}/children").read_text().split()):
            with contextlib.suppress(OSError):
                if "graphene-pal" in os.readlink(f"/proc/{child}/exe"):
                    return child
            if found := find_picoprocess(child):
                return found
    return None


def on_exit(_event: Any) -> None:
    """The launcher may have last words."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        launcher.wait(2)


def attach() -> None:
    while not (pid := find_picoprocess(launcher.pid)):
        if launcher.poll() is not None:
            os._exit(launcher.returncode)
        time.sleep(0.01)
    for setting in "sysroot /", "breakpoint pending on", "print thread-events off":
        quietly(f"set {setting}")
    with gdb.with_parameter("confirm", False), gdb.with_parameter("suppress-cli-notifications", True):
        quietly("handle all nostop noprint pass")
        quietly(f"file /proc/{pid}/exe")
        quietly("set exec-file-mismatch off")
        quietly(f"attach {pid}")
        quietly("symbol-file")
        quietly("catch signal SIGSEGV SIGBUS SIGFPE SIGILL")
        stops = gdb.breakpoints()[-1]
        stops.condition = "$_graphene_stops()"
        stops.commands = "silent\npython answer_stop()\nif $_graphene_goes_on\ncontinue\nend"
    gdb.execute("continue")
    if not gdb.selected_inferior().pid:
        os._exit(launcher.wait())
    Libraries("_dl_debug_state", internal=True).commands = "silent\npython guest.refresh()\ncontinue"
    print("The program is loaded. Set breakpoints, and then type `run`.")


guest = Guest()
launcher = subprocess.Popen([bytes.fromhex(word) for word in os.environ["GRAPHENE_GDB_COMMAND"].split(" ")[:-1]])
Stops("_graphene_stops")
Run("run", gdb.COMMAND_RUNNING)
gdb.unwinder.register_unwinder(None, LibOs("graphene"))
gdb.events.exited.connect(on_exit)
try:
    attach()
except gdb.error as error:
    ended = launcher.poll()
    if ended is None:
        os.write(2, f"graphene: --gdb: can't attach to the program: {error}\n".encode())
    os._exit(125 if ended is None else ended)
