//! System V IPC and POSIX message queues.

use super::Call;
use crate::syscall::ipc::{mailbox, messages, segments, semaphores};

pub const CALLS: &[Call] = calls![
    semaphores::semget,
    semaphores::semop,
    semaphores::semtimedop,
    semaphores::semctl,
    messages::msgget,
    messages::msgsnd,
    messages::msgrcv,
    messages::msgctl = "a queue holds 2 MiB at most, whatever its `msg_qbytes`",
    segments::shmget = "`ENOSYS` on a host without shared memory; no huge pages",
    segments::shmat,
    segments::shmdt,
    segments::shmctl = "`SHM_LOCK` sets the flag, but pins no pages; resident and swapped pages count as 0",
    mailbox::mq_open = "there is no /dev/mqueue, and a queue's descriptor can't be read",
    mailbox::mq_unlink,
    mailbox::mq_timedsend,
    mailbox::mq_timedreceive,
    mailbox::mq_notify,
    mailbox::mq_getsetattr,
];
