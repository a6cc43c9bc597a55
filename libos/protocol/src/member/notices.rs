//! What a member does with the leader's news for one of its processes.

use crate::ipc::IpcEvent;
use crate::record::SIGCHLD;
use crate::wire::{Notice, Up};
use crate::{Event, Member, Pid, Record};

/// The leader keeps each notice until it hears that it was seen, which it does once in this many.
const ACKNOWLEDGE_EVERY: u64 = 32;

impl<H: Clone> Member<H> {
    pub(super) fn notice(&mut self, pid: Pid, notice: Notice) {
        // A process that has moved gets its notices again at its new home.
        let Some(process) = self.processes.get_mut(&pid) else { return };
        process.seen += 1;
        let seen = process.seen;
        match notice {
            Notice::Signal { thread, signal, sender, .. } => {
                self.events.push_back(Event::Signal { pid, thread, signal, sender })
            }
            Notice::Asked { thread, question, text } => {
                self.events.push_back(Event::Asked { pid, thread, question, text })
            }
            Notice::Mail { text, sender } => self.events.push_back(Event::Ipc(IpcEvent::Mail { pid, text, sender })),
            Notice::Foreground(group) => process.foreground = Some(group),
            Notice::Ended(watched) => {
                self.events.extend(process.watches.remove(&watched).then_some(Event::Ended { pid, watched }))
            }
            Notice::Kin(kin) => {
                if kin.terminal != process.record.terminal {
                    process.foreground = None;
                }
                if kin.parent != process.record.parent {
                    process.record.exit_signal = SIGCHLD;
                    self.events.push_back(Event::ParentEnded { pid, parent: process.record.parent });
                }
                kin.apply(&mut process.record);
            }
            Notice::Adopted(child) => {
                process.children.add(child);
                self.child_changed(pid, child, child.state.has_ended());
            }
            Notice::Child(child) => {
                if let Some(is_news) = process.children.update(child) {
                    self.child_changed(pid, child, is_news);
                }
            }
        }
        if seen.is_multiple_of(ACKNOWLEDGE_EVERY) {
            self.send(Up::Seen { pid, seen });
        }
    }

    fn child_changed(&mut self, pid: Pid, child: Record, is_news: bool) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let signal = process.children.signal_for(child.pid).filter(|_| is_news);
        self.events.push_back(Event::Child { pid, child, signal });
        if child.state.has_ended() && signal == Some(SIGCHLD) && process.reaps_at_once {
            process.children.remove(child.pid);
            self.send(Up::Reaped { pid, child: child.pid });
        }
    }
}
