"""Builds each kind of state, waits for a line, and checks that all is as it was. Arguments choose checks."""
# ruff: noqa: E401, E501, E701, E731

import ctypes, errno, fcntl, mmap, os, pty, resource, select, signal, socket, stat, struct, sys, termios, threading, time

libc = ctypes.CDLL(None, use_errno=True)
libc.shmat.restype = ctypes.c_void_p
BASIC, FULL = [], []
def check(function): BASIC.append(function)
def with_capabilities(function): FULL.append(function)

def failure(call, *arguments):
    try: call(*arguments)
    except OSError as error: return errno.errorcode[error.errno]

def child(body):
    pid = os.fork()
    if not pid:
        try: os._exit(body() or 0)
        finally:
            sys.excepthook(*sys.exc_info())
            os._exit(99)
    return pid

def status(pid): return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

def held(before, after=lambda: 0):
    """Gives a child that has run `before`, and a function that has it run `after` and gives its status."""
    own, other = socket.socketpair()
    pid = child(lambda: (before(), other.send(b'.'), other.recv(1), after())[-1])
    own.recv(1)
    return pid, lambda: (own.send(b'.'), status(pid))[1]

@check
def memory():
    noise, sparse = os.urandom(3 << 20), mmap.mmap(-1, 1 << 23, mmap.MAP_PRIVATE)
    sparse[1 << 22] = 7
    with open(sys.executable, 'rb') as file: start, copy = file.read(8192), mmap.mmap(file.fileno(), 8192, mmap.MAP_PRIVATE)
    copy[4096:] = bytes(4096)
    digest = hash(noise)
    yield
    assert hash(bytes(bytearray(noise))) == digest and (sparse[1 << 22], sparse[5]) == (7, 0)
    assert copy[:] == start[:4096] + bytes(4096)

@check
def processes():
    own, zombie, stopped = os.getpid(), child(lambda: 5), child(lambda: os.kill(os.getpid(), signal.SIGSTOP))
    os.waitid(os.P_PID, zombie, os.WEXITED | os.WNOWAIT), os.waitpid(stopped, os.WUNTRACED)
    grandchild = []
    leader, release = held(lambda: (os.setsid(), grandchild.append(child(signal.pause))),
                           lambda: (os.kill(grandchild[0], 15), -status(grandchild[0]) + (os.getppid() != own))[1])
    pidfd = os.pidfd_open(leader)
    yield
    assert (os.getpid(), os.getsid(leader), status(zombie)) == (own, leader, 5)
    assert open(f'/proc/{stopped}/stat').read().split(') ')[1][0] == 'T'
    os.kill(stopped, signal.SIGCONT)
    assert not select.select([pidfd], [], [], 0)[0]
    assert (status(stopped), release()) == (0, 15) and select.select([pidfd], [], [], 30)[0]
    assert child(lambda: 0) > leader

@check
def threads():
    (reader, writer), gate, seen, stop = os.pipe(), threading.Event(), [], []
    def spin():
        while not stop: pass
    bodies = [gate.wait, lambda: seen.append(os.read(reader, 9)), lambda: select.select([gate_fd], [], []), spin]
    gate_fd, opener = os.pipe()
    workers = [threading.Thread(target=body) for body in bodies]
    [worker.start() for worker in workers]
    yield
    assert {str(worker.native_id) for worker in workers} <= set(os.listdir('/proc/self/task'))
    gate.set(), os.write(writer, b'late'), os.write(opener, b'.'), stop.append(1)
    [worker.join() for worker in workers]
    assert seen == [b'late']

@check
def signals_and_time():
    for number in [signal.SIGUSR1, signal.SIGRTMIN, signal.SIGRTMIN]: os.kill(os.getpid(), number)
    caught = []
    signal.signal(signal.SIGALRM, lambda *_: caught.append(1))
    signal.setitimer(signal.ITIMER_REAL, 1000, 7)
    clocks = [time.CLOCK_MONOTONIC, time.CLOCK_BOOTTIME, time.CLOCK_PROCESS_CPUTIME_ID, time.CLOCK_THREAD_CPUTIME_ID]
    before = [time.clock_gettime(clock) for clock in clocks]
    yield
    assert all(time.clock_gettime(clock) >= then for clock, then in zip(clocks, before))
    left, interval = signal.setitimer(signal.ITIMER_REAL, 0.01)
    assert 500 < left < 1000 and interval == 7
    while not caught: time.sleep(0.01)
    taken = iter(lambda: signal.sigtimedwait([signal.SIGUSR1, signal.SIGRTMIN], 0), None)
    assert [info.si_signo for info in taken] == [signal.SIGUSR1, signal.SIGRTMIN, signal.SIGRTMIN]

@check
def files():
    os.makedirs('/tmp/a/b')
    with open('/tmp/a/text', 'w') as file: file.write('0123456789')
    os.link('/tmp/a/text', '/tmp/a/hard'), os.symlink('text', '/tmp/a/soft'), os.mkfifo('/tmp/a/fifo')
    os.utime('/tmp/a/text', (1, 2)), os.chmod('/tmp/a/text', 0o440), os.chmod('/tmp/a/b', 0o500)
    shared, gone = os.open('/tmp/a/soft', os.O_RDONLY), os.open('/tmp/gone', os.O_RDWR | os.O_CREAT)
    fifo, program = os.open('/tmp/a/fifo', os.O_RDWR), os.open(sys.executable, os.O_RDONLY)
    os.unlink('/tmp/gone'), os.pwrite(gone, b'far', 1 << 30), os.read(shared, 2), os.write(fifo, b'queued'), os.read(program, 1)
    listing, zero = os.scandir('/tmp/a'), os.open('/dev/zero', os.O_RDONLY)
    first = next(listing).name
    _, release = held(lambda: (os.chdir('/tmp/a/b'), os.umask(0o27), resource.setrlimit(resource.RLIMIT_CORE, (0, 0))),
                      lambda: (os.read(shared, 2), os.getcwd(), os.umask(0)) != (b'23', '/tmp/a/b', 0o27))
    yield
    facts = os.stat('/tmp/a/hard')
    assert (facts.st_nlink, facts.st_mtime, stat.S_IMODE(facts.st_mode)) == (2, 2, 0o440)
    assert (release(), os.read(shared, 2), os.pread(gone, 9, 1 << 30)) == (0, b'45', b'far')
    assert (os.read(fifo, 9), os.read(program, 3), os.read(zero, 1)) == (b'queued', b'ELF', b'\0')
    assert sorted([first] + [entry.name for entry in listing]) == ['b', 'fifo', 'hard', 'soft', 'text']

@check
def pipes():
    (full, blocked), (ended, closed) = os.pipe(), os.pipe()
    os.write(closed, b'last'), os.close(closed), os.set_blocking(ended, False)
    noise = os.urandom(300_000)
    writer = child(lambda: os.write(blocked, noise) != len(noise))
    os.close(blocked), select.select([full], [], [])
    yield
    assert (os.read(ended, 9), os.read(ended, 9), os.get_blocking(ended)) == (b'last', b'', False)
    assert open(full, 'rb').read(len(noise)) == noise and status(writer) == 0

@check
def unix_sockets():
    (near, far), (sender, receiver), (reader, writer) = socket.socketpair(), socket.socketpair(type=socket.SOCK_DGRAM), os.pipe()
    near.send(b'ab'), socket.send_fds(near, [b'c'], [reader]), os.close(reader), os.write(writer, b'passed')
    near.shutdown(socket.SHUT_WR), sender.send(b'one'), sender.send(b'two')
    server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
    server.bind('/tmp/server'), server.listen(), client.connect('/tmp/server'), client.send(b'early')
    yield
    assert far.recv(2) == b'ab'
    data, [passed], *_ = socket.recv_fds(far, 9, 1)
    assert (data, os.read(passed, 9), far.recv(9), receiver.recv(9), receiver.recv(9)) == (b'c', b'passed', b'', b'one', b'two')
    assert server.accept()[0].recv(9) == b'early' and client.getpeername() == '/tmp/server'
    socket.socket(socket.AF_UNIX).connect('/tmp/server')

@check
def loopback():
    server, datagrams = socket.create_server(('127.0.0.1', 0)), socket.socket(type=socket.SOCK_DGRAM)
    datagrams.bind(('127.0.0.1', 0))
    address = server.getsockname()
    yield
    client = socket.create_connection(address)
    client.send(b'new'), socket.socket(type=socket.SOCK_DGRAM).sendto(b'udp', datagrams.getsockname())
    assert (server.accept()[0].recv(9), datagrams.recv(9)) == (b'new', b'udp')

@check
def epoll_and_counters():
    poller, (reader, writer), counter, (near, far) = select.epoll(), os.pipe(), os.eventfd(3), socket.socketpair()
    timer = libc.timerfd_create(time.CLOCK_MONOTONIC, 0)
    libc.timerfd_settime(timer, 0, struct.pack('4q', 0, 0, 1000, 0), None)
    for member in [reader, counter, timer]: poller.register(member, select.EPOLLIN)
    poller.register(far, select.EPOLLIN | select.EPOLLONESHOT), near.send(b'.')
    assert len(poller.poll(0)) == 2
    yield
    assert poller.poll(0) == [(counter, select.EPOLLIN)] and os.eventfd_read(counter) == 3
    os.write(writer, b'.')
    assert poller.poll(30) == [(reader, select.EPOLLIN)]
    left = ctypes.create_string_buffer(32)
    assert libc.timerfd_gettime(timer, left) == 0 and 500 < struct.unpack('4q', left)[2] < 1000

@check
def locks():
    path, mine = '/tmp/locked', os.open('/tmp/locked', os.O_RDWR | os.O_CREAT)
    def take():
        fcntl.lockf(os.open(path, os.O_RDWR), fcntl.LOCK_EX, 5, 10), fcntl.flock(os.open(path, os.O_RDWR), fcntl.LOCK_EX)
    _, release = held(take)
    yield
    attempts = lambda: [failure(fcntl.lockf, mine, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, at) for at in (9, 10)]
    assert attempts() == [None, 'EAGAIN'] and failure(fcntl.flock, mine, fcntl.LOCK_EX | fcntl.LOCK_NB) == 'EAGAIN'
    release(), fcntl.flock(mine, fcntl.LOCK_EX), fcntl.lockf(mine, fcntl.LOCK_EX)

@check
def queues_and_semaphores():
    queue, semaphores, buffer = libc.msgget(77, 0o1600), libc.semget(0, 2, 0o1600), ctypes.create_string_buffer(8192)
    change = lambda index, by, flags=0: libc.semop(semaphores, struct.pack('3h', index, by, flags), 1)
    libc.msgsnd(queue, struct.pack('q4s', 3, b'mail'), 4, 0)
    waiter, (_, release) = child(lambda: change(0, -1)), held(lambda: change(1, 2, 0x1000))
    mailbox = libc.mq_open(b'/box', os.O_RDWR | os.O_CREAT, 0o600, None)
    libc.mq_send(mailbox, b'post', 4, 1)
    yield
    assert libc.msgrcv(libc.msgget(77, 0), buffer, 9, 0, 0) == 4 and buffer.raw[8:12] == b'mail'
    assert libc.mq_receive(mailbox, buffer, 8192, None) == 4 and buffer.raw[:4] == b'post'
    assert (change(0, 1), status(waiter), libc.semctl(semaphores, 1, 12), release(), libc.semctl(semaphores, 1, 12)) == (0, 0, 2, 0, 0)

@check
def terminals():
    master, slave = pty.openpty()
    settings = termios.tcgetattr(slave)
    settings[3] &= ~termios.ECHO
    termios.tcsetattr(slave, termios.TCSANOW, settings), os.write(master, b'typed\nhal'), os.write(slave, b'shown')
    yield
    os.write(master, b'f\n')
    assert (os.read(slave, 99), os.read(slave, 99), os.read(master, 99)) == (b'typed\n', b'half\n', b'shown')

@with_capabilities
def shared_memory():
    anonymous, memfd = mmap.mmap(-1, 8192), os.memfd_create('name', os.MFD_ALLOW_SEALING)
    os.write(memfd, bytes(4096)), fcntl.fcntl(memfd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_GROW)
    segment = (ctypes.c_char * 4096).from_address(libc.shmat(libc.shmget(0, 4096, 0o1600), None, 0))
    regions = [anonymous, mmap.mmap(memfd, 4096), segment]
    def put(at):
        for region in regions: region[at:at + 1] = b'x'
    _, release = held(lambda: put(0), lambda: put(1))
    yield
    assert release() == 0 and [region[:3] for region in regions] == [b'xx\0'] * 3
    assert os.pread(memfd, 2, 0) == b'xx' and failure(os.ftruncate, memfd, 9999) == 'EPERM'

@with_capabilities
def named_semaphores():
    libc.sem_open.restype = ctypes.c_void_p
    first = ctypes.c_void_p(libc.sem_open(b'/named', os.O_CREAT, 0o600, 0))
    yield
    assert libc.sem_post(first) == 0 and open('/dev/shm/sem.named', 'rb').read(1) == b'\1'

@with_capabilities
def inotify():
    os.mkdir('/tmp/watched')
    watcher = libc.inotify_init()
    watch = libc.inotify_add_watch(watcher, b'/tmp/watched', 0x100)
    libc.inotify_add_watch(libc.inotify_init(), b'/tmp/watched', 0x21)
    yield
    os.mkdir('/tmp/watched/new')
    assert struct.unpack('i12x3s', os.read(watcher, 99)[:19]) == (watch, b'new')

signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGRTMIN])
chosen = sys.argv[1:]
started = [function() for function in BASIC + FULL if function.__name__ in chosen or chosen == ['all'] or chosen == ['basic'] and function in BASIC]
[next(each) for each in started]
print('ready', flush=True)
input()
[next(each, None) for each in started]
print('intact')
