//! Moving a directory's entry. Errors come in the order of Linux's.

use super::lookup::Name;
use super::names::{check_removal, ensure_same_mount, existing_file, note_removal};
use super::permission::{self, Want};
use super::{Location, Lookup, path, widening};
use crate::errno::{Errno, Result, ensure};
use crate::host;
use crate::task::Task;
use alloc::vec::Vec;
use pal_abi::{Change, Existing, Rename};

struct Move<'a> {
    task: &'a Task,
    from: &'a Name<'a>,
    to: &'a Name<'a>,
    file: Location,
    /// The file that has the new name now.
    other: Option<Location>,
    existing: Existing,
}

/// renameat2(2). With [`Existing::Require`], the two files swap names.
pub fn rename(from: &Lookup<'_>, to: &Lookup<'_>, existing: Existing) -> Result<()> {
    let (task, from, to) = (from.task, &from.name()?, &to.name()?);
    ensure_same_mount(&from.directory, &to.directory)?;
    ensure!(from.is_plain(), EBUSY);
    if !to.is_plain() {
        return Err(if existing == Existing::Refuse { Errno::EEXIST } else { Errno::EBUSY });
    }
    permission::changing(&from.directory, from.name, || {
        Move { task, from, to, file: existing_file(task, from)?, other: to.file(task)?, existing }.run()
    })
}

/// Whether `inner` is `outer`, or lies beneath it.
fn is_within(inner: &Location, outer: &Location) -> bool {
    path::beneath(&inner.best_path(), &outer.best_path()).is_some()
}

impl Move<'_> {
    fn run(&self) -> Result<()> {
        match self.existing {
            Existing::Require => ensure!(self.other.is_some(), ENOENT),
            Existing::Refuse => ensure!(self.other.is_none(), EEXIST),
            Existing::Replace => {}
        }
        ensure!(self.file.is_directory() || !self.from.wants_directory, ENOTDIR);
        ensure!(self.swapped().unwrap_or(&self.file).is_directory() || !self.to.wants_directory, ENOTDIR);
        if self.other.as_ref().is_some_and(|other| other.identity() == self.file.identity()) {
            return Ok(());
        }
        // The host looks for a cycle too, so it is enough to do that where it won't be asked.
        self.check_rights().map_err(|refusal| self.cycle().unwrap_or(refusal))?;
        self.make()?;
        self.other.iter().filter(|_| self.swapped().is_none()).for_each(note_removal);
        Ok(())
    }

    fn swapped(&self) -> Option<&Location> {
        self.other.as_ref().filter(|_| self.existing == Existing::Require)
    }

    /// The directories that get another parent, and so have their `..` rewritten.
    fn reparented(&self) -> [Option<&Location>; 2] {
        let changes_parent = self.from.directory.identity() != self.to.directory.identity();
        [Some(&self.file), self.swapped()].map(|moved| moved.filter(|moved| changes_parent && moved.is_directory()))
    }

    /// The error for a move of a directory into itself, or over one that holds it.
    fn cycle(&self) -> Option<Errno> {
        if is_within(&self.to.directory, &self.file) {
            return Some(Errno::EINVAL);
        }
        let errno = if self.swapped().is_some() { Errno::EINVAL } else { Errno::ENOTEMPTY };
        is_within(&self.from.directory, self.other.as_ref()?).then_some(errno)
    }

    fn check_rights(&self) -> Result<()> {
        let task = self.task;
        check_removal(task, self.from, &self.file)?;
        match &self.other {
            Some(other) => check_removal(task, self.to, other)?,
            None => permission::check_at(task, &task.credentials, &self.to.directory, Want::WRITE)?,
        }
        if let Some(replaced) = self.other.as_ref().filter(|_| self.swapped().is_none()) {
            ensure!(replaced.is_directory() || !self.file.is_directory(), ENOTDIR);
            ensure!(self.file.is_directory() || !replaced.is_directory(), EISDIR);
        }
        for moved in self.reparented().into_iter().flatten() {
            permission::check_at(task, &task.credentials, moved, Want::WRITE)?;
        }
        ensure!(self.file.point().is_none() && self.other.as_ref().and_then(Location::point).is_none(), EBUSY);
        Ok(())
    }

    fn make(&self) -> Result<()> {
        let Self { from, to, existing, .. } = *self;
        let [source, destination] = [from, to].map(|at| at.directory.host().ok_or(Errno::EACCES));
        let (source, destination) = (source?, destination?);
        let (old, new) = (source.stream()?, destination.stream()?);
        let moved = self.reparented().into_iter().flatten().filter_map(Location::host);
        widening::insist(&moved.chain([source, destination]).collect::<Vec<_>>(), || {
            let rename = Rename { name: from.name.into(), to: &new, new_name: to.name.into(), existing };
            host::change(&old, &Change::Rename(rename)).map(drop)
        })
    }
}
