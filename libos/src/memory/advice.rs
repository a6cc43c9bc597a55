//! `madvise`, `msync` and locking: changes to pages that stay mapped.

use super::{Origin, Region, Space, Traits};
use crate::errno::{Errno, Result, ensure};
use crate::{guest, host};
use pal_abi::{PAGE_SIZE, PageChange, Protection, Range};

#[derive(Clone, Copy)]
pub enum Advice {
    /// Linux is free to ignore it.
    Hint,
    Change(PageChange),
    Set(Traits),
    Clear(Traits),
    /// Fault the pages in, as for this kind of access.
    Populate(Protection),
}

impl Space {
    /// Like Linux, it acts on what is mapped, and then gives `ENOMEM` if there were holes.
    pub fn advise(&mut self, range: Range, advice: Advice) -> Result<()> {
        let mut covered = 0;
        for part in self.regions.parts(range) {
            covered += part.range.len();
            self.advise_part(part, advice)?;
        }
        ensure!(covered == range.len(), ENOMEM);
        Ok(())
    }

    fn advise_part(&mut self, part: Region, advice: Advice) -> Result<()> {
        let is_private_zeros = matches!(part.origin, Origin::Zeros(_));
        match advice {
            Advice::Hint => {}
            Advice::Change(hint @ (PageChange::Prefetch | PageChange::LargePages(_))) => {
                let _ = host::change_pages(part.range, hint);
            }
            Advice::Change(change) => {
                ensure!(!part.traits.contains(Traits::LOCKED), EINVAL);
                ensure!(is_private_zeros || !matches!(change, PageChange::MayDiscard), EINVAL);
                self.undo_patches(part.range)?;
                match (change, part.copied_from()) {
                    (PageChange::Discard, Some((file, offset))) => host::map_stream(file, offset, part.mapping())?,
                    (PageChange::Discard | PageChange::MayDiscard, _) if part.traits.contains(Traits::STORED) => {
                        host::map_zeroed(part.mapping())?;
                    }
                    _ => host::change_pages(part.range, change)?,
                }
            }
            Advice::Set(traits) => {
                ensure!(is_private_zeros || !traits.contains(Traits::WIPE_ON_FORK), EINVAL);
                self.regions.insert(Region { traits: part.traits | traits, ..part });
            }
            Advice::Clear(traits) => self.regions.insert(Region { traits: part.traits - traits, ..part }),
            Advice::Populate(access) => {
                ensure!(part.protection.contains(access), EINVAL);
                touch(part.range, access)?;
            }
        }
        Ok(())
    }

    /// The bytes that are locked.
    pub fn locked(&self) -> usize {
        self.regions.measure(|region| region.traits.contains(Traits::LOCKED) && !region.has_label(super::Label::Stack))
    }

    /// Marks pages as locked, if no more than `limit` bytes then are, and faults them in if asked.
    pub fn lock_pages(&mut self, range: Range, limit: u64, populate: bool) -> Result<()> {
        let is_locked = |region: &Region| region.traits.contains(Traits::LOCKED);
        let parts = self.covering(range)?;
        let added: usize = parts.iter().filter(|part| !is_locked(part)).map(|part| part.range.len()).sum();
        ensure!((self.locked() + added) as u64 <= limit, ENOMEM);
        self.advise(range, Advice::Set(Traits::LOCKED))?;
        for part in parts.iter().filter(|part| populate && !part.protection.is_empty()) {
            let access = if part.is_data() { Protection::WRITE } else { Protection::READ };
            touch(part.range, access).map_err(|_| Errno::ENOMEM)?;
        }
        Ok(())
    }
}

fn touch(range: Range, access: Protection) -> Result<()> {
    let writes = access.contains(Protection::WRITE);
    (range.start..range.end).step_by(PAGE_SIZE).try_for_each(|page| {
        guest::update_word(page, |word| writes.then_some(word))?;
        Ok(())
    })
}
