// Generators of what calls act on. None names the supervisor, the nudge, or an address beyond the sandbox's loopback.

// Interrupts each thread every few milliseconds, so that no call waits for long.
#define NUDGE 64
#define DESCRIPTORS 44

// A bit for each timer that sends the nudge.
static _Atomic uint64_t nudgers;
static __thread long last_descriptor, last_child, aio_context, sets[2], queues[2], segments[2], mailbox;

static long fd(void) { return usually(one_in(3) ? last_descriptor : below(DESCRIPTORS)); }
static long at(void) { return one_in(10) ? fd() : one_in(4) ? 3 : AT_FDCWD; }
static long mode(void) { return COMMAND(0777, 0777, 0755, 0700, 0700, 0644, 06755, 01777); }
static long user(void) { return COMMAND(0, 0, 0, -1, -1, 1000); }
static long offset(void) { return ONE_OF(0, number(), extreme()); }
static long length(void) { return usually(ONE_OF(0, 1, 8, 8, 128, below(300), below(AREA_BYTES))); }
static long clock_id(void) { return one_in(6) ? ~(unsigned long)below(40) : upto(11); }
static long id_in(const long *ids) { return usually(ids[below(2)]); }
static long bytes(void) { return one_in(2) ? out() : one_in(2) ? anything() : TEXT("ab\n\x7f\x15\x17\t\r\x04\x16\x12\x11"); }

static long pid(void) {
    return ONE_OF(0, 0, getpid(), gettid(), gettid(), last_child, last_child, -getpid(), INT_MIN, INT_MAX, 1 << 22);
}

// A worker that dies of SIGKILL counts as lost by the libOS.
static long signal_number(void) {
    long chosen = usually(one_in(2) ? SIGUSR1 : below(NUDGE));
    bool is_spared = (int)chosen == SIGKILL || (int)chosen == NUDGE || (int)chosen == SIGSEGV || (int)chosen == SIGBUS;
    return is_spared ? SIGCHLD : chosen;
}

static long signal_bits(void) { return ONE_OF(0, -1, random_word()) & ~(1UL << (NUDGE - 1)); }
static long signals(void) { return one_in(16) ? ONE_OF(0, 1, -1) : EXACTLY(long, signal_bits()); }
static long signal_info(void) { return IN(siginfo_t, .si_signo = signal_number(), .si_code = COMMAND(-1, -2, -6, 0)); }

static long notification(void) {
    long how = COMMAND(SIGEV_SIGNAL, SIGEV_NONE, SIGEV_THREAD, SIGEV_THREAD_ID);
    return EXACTLY(struct sigevent, .sigev_notify = how, .sigev_signo = signal_number(), ._sigev_un._tid = pid());
}

static long timer(void) {
    long id = below(8);
    return nudgers >> id & 1 ? ONE_OF(-1, INT_MAX) : id;
}

#define TIME(unit) one_in(3) ? extreme() : 0, usually(below(unit))
static long timespec(void) { return WORDS(TIME(3000000)); }
static long timeval(void) { return WORDS(TIME(3000)); }
// A short period would leave a worker no time for anything but signals.
#define PERIOD(unit) ONE_OF(0, 0, 1, LONG_MAX, LONG_MAX / 1000000000, -1), ONE_OF(0, 0, 20 * unit, -1)
#define SCHEDULE(unit) EXACTLY(struct { long words[4]; }, {PERIOD(unit), TIME(3 * unit)})

static long path(void) {
    static const char *const fixed[] = {
        "", ".", "..", "/", "/tmp", "/dev", "/dev/null", "/dev/zero", "/dev/full", "/dev/urandom", "/dev/ptmx",
        "/dev/pts", "/dev/pts/0", "/dev/tty", "/dev/shm/a", "/dev/stdin", "/proc", "/proc/self", "/proc/thread-self",
        "/proc/cpuinfo", "/proc/stat", "/proc/sysvipc/sem", "/proc/net/dev", "/proc/sys/kernel/hostname", "/proc/1/stat",
        "/sys/devices/system/cpu", "/sys/devices/system/cpu/online",
    };
    static const char *const own[] = {
        "maps", "smaps", "stat", "statm", "status", "cmdline", "environ", "auxv", "comm", "limits", "mountinfo", "task",
        "fd", "fdinfo", "cwd", "root", "exe", "oom_score_adj",
    };
    char name[PATH_MAX + 8] = "";
    switch (below(12)) {
    case 0: case 1: return text(fixed, COUNT(fixed));
    case 2: sprintf(name, "/proc/%ld/%s", one_in(4) ? last_child : getpid(), own[below(COUNT(own))]); break;
    case 3: sprintf(name, "/proc/self/%s/%ld", one_in(3) ? "fdinfo" : "fd", fd()); break;
    case 4: memset(name, ONE_OF('a', '/', '.', 0xff), ONE_OF(NAME_MAX, NAME_MAX + 1, PATH_MAX - 1, PATH_MAX)); break;
    default:
        while (one_in(4) && strlen(name) < 16) strcat(name, one_in(4) ? "../" : one_in(4) ? "b/" : "d/");
        sprintf(name + strlen(name), "%c%s", (char)ONE_OF('a', 'a', 'b', 'c', 'd', 'e' + below(6)), one_in(16) ? "/" : "");
    }
    return one_in(32) ? bad_pointer() : exactly(name, strlen(name) + 1);
}

static long open_flags(void) {
    return below(3) | ONE_OF(0, O_CREAT) |
           FLAGS(O_EXCL, O_TRUNC, O_APPEND, O_NONBLOCK, O_DIRECTORY, O_NOFOLLOW, O_PATH, O_TMPFILE, O_CLOEXEC, O_DIRECT, O_ASYNC);
}

static long at_flags(void) { return one_in(2) ? 0 : FLAGS(AT_EMPTY_PATH, AT_SYMLINK_NOFOLLOW, AT_SYMLINK_FOLLOW, AT_REMOVEDIR); }
static long attribute(void) { return TEXT("user.a", "user.b", "user.", "", "security.capability", "trusted.a"); }
static long vectors(void) { return THREE(struct iovec, (void *)bytes(), length()); }
static long protection(void) { return one_in(2) ? PROT_READ | PROT_WRITE : FLAGS(PROT_READ, PROT_WRITE, PROT_EXEC, PROT_GROWSDOWN); }
static long events(void) { return FLAGS(EPOLLIN, EPOLLIN, EPOLLOUT, EPOLLPRI, EPOLLRDHUP, EPOLLET, EPOLLONESHOT, EPOLLEXCLUSIVE); }
static long descriptor_set(void) { return MAYBE(WORDS(1L << below(DESCRIPTORS) | 1L << below(DESCRIPTORS), 0)); }
static long futex_word(void) { return one_in(8) ? out() : ARENA + below(4) * 4; }

// The length that suits the last address.
static __thread long fitting_length;

static long socket_address(void) {
    union { struct sockaddr_storage any; struct sockaddr_un local; struct sockaddr_in v4; struct sockaddr_in6 v6; } address = {};
    in_port_t port = htons(ONE_OF(0, 5000, 5000, 5001));
    switch (below(7)) {
    case 0: case 1: address.v4 = (struct sockaddr_in){AF_INET, port, {htonl(INADDR_LOOPBACK)}}; break;
    case 2: address.v6 = (struct sockaddr_in6){AF_INET6, port, .sin6_addr = IN6ADDR_LOOPBACK_INIT}; break;
    case 3: address.any.ss_family = ONE_OF(AF_UNSPEC, AF_NETLINK, 0xffff); break;
    default: address.local.sun_family = AF_UNIX, address.local.sun_path[below(2)] = ONE_OF('a', 's', 't');
    }
    fitting_length = address.any.ss_family == AF_UNIX ? 4 : 28;
    return one_in(24) ? ONE_OF(1, -1) : exactly(&address, sizeof address);
}

static long address_length(void) { return COMMAND(2, 4, 4, 12, 16, 16, 28, 28, 110, 128); }
static long with_address(long call, long socket) {
    long address = socket_address();
    return syscall(call, socket, address, one_in(4) ? address_length() : fitting_length);
}

static long room(void) { return IN(int, address_length()); }
static long socket_flags(void) { return FLAGS(0, SOCK_NONBLOCK, SOCK_CLOEXEC); }
static long socket_type(void) { return COMMAND(SOCK_STREAM, SOCK_DGRAM, SOCK_SEQPACKET) | socket_flags(); }
static long message_flags(void) { return FLAGS(0, MSG_DONTWAIT, MSG_PEEK, MSG_WAITALL, MSG_TRUNC, MSG_OOB, MSG_MORE, MSG_ERRQUEUE); }
static long level(void) { return COMMAND(SOL_SOCKET, SOL_SOCKET, IPPROTO_TCP, IPPROTO_IP, IPPROTO_IPV6); }

static struct msghdr outgoing(void) {
    struct control { struct cmsghdr header; int words[4]; };
    long kind = ONE_OF(SCM_RIGHTS, SCM_RIGHTS, SCM_CREDENTIALS, IP_TOS);
    long control = IN(struct control, {COMMAND(20, 24, 28, 32), level(), kind}, {fd(), fd(), fd(), fd()});
    return (struct msghdr){one_in(2) ? 0 : (void *)socket_address(), address_length(), (void *)vectors(), upto(3),
                           (void *)control, COMMAND(0, 32, 32, 20)};
}

static struct msghdr incoming(void) {
    return (struct msghdr){(void *)out(), address_length(), (void *)vectors(), upto(3), (void *)out(), upto(64)};
}

static long netlink_request(void) {
    struct request { struct nlmsghdr header; long body[2]; };
    return IN(struct request, {COMMAND(17, 20, 32), COMMAND(18, 22, 26), FLAGS(1, 0x301, 4)}, {number(), number()});
}

static long record_lock(void) { return IN(struct flock, upto(2), upto(2), offset(), offset()); }

static long aio_request(void) {
    return IN(struct iocb, .aio_lio_opcode = upto(8), .aio_fildes = fd(), .aio_buf = one_in(2) ? out() : vectors(),
              .aio_nbytes = upto(3), .aio_offset = offset(), .aio_flags = one_in(4), .aio_resfd = fd());
}

// The limits on CPU time end in SIGKILL, so they stay far away.
static long set_limit(long resource) {
    unsigned long least = (int)resource == RLIMIT_CPU || (int)resource == RLIMIT_RTTIME ? 1L << 30 : 0;
    long limits = EXACTLY(struct rlimit, ONE_OF(-1, extreme(), 64) | least, ONE_OF(-1, -1, extreme()) | least);
    return one_in(2) ? syscall(SYS_setrlimit, resource, limits) : syscall(SYS_prlimit64, pid(), resource, limits, out());
}

// To wait for a lock is to go on waiting after a signal, so those operations get a time that has passed.
static long use_futex(long operation) {
    bool locks = operation == FUTEX_LOCK_PI || operation == FUTEX_LOCK_PI2 || operation == FUTEX_WAIT_REQUEUE_PI;
    long fourth = locks ? EXACTLY(struct timespec, 0, 1) : one_in(2) ? timespec() : number();
    long options = ONE_OF(0, FUTEX_PRIVATE_FLAG, FUTEX_PRIVATE_FLAG, FUTEX_CLOCK_REALTIME);
    return syscall(SYS_futex, futex_word(), operation | options, ONE_OF(0, 0, 1, extreme()), fourth, futex_word(),
                   ONE_OF(0, -1, random_word()));
}
