//! A mounted vault, and one operation's turn at it.
//!
//! A picoprocess that has a file open holds a *claim* on it, which keeps it from being freed when it loses its name.

use super::disk::{HostDisk, Site, news_of};
use super::image::Layer;
use super::ledger::{Ledger, Mirror};
use crate::cpu::WideVectors;
use crate::errno;
use crate::snapshot::{Restorer, Save, Saver};
use crate::sync::Mutex;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use pal_abi::Error;
use pal_abi::launch::VaultNews;
use vault::{Result, Vault};

/// The most damaged files that one picoprocess reports.
const MOST_REPORTS: usize = 16;

pub struct Mounted {
    pub index: usize,
    pub site: Site,
    pub ledger: Ledger,
    /// Present for an image.
    layer: Option<Layer>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// A fresh picoprocess attaches when it first has to.
    vault: Option<Vault<HostDisk>>,
    /// Whether another picoprocess may use it.
    is_shared: bool,
    /// Whether it is read-only, and `vault` has its one state.
    is_fixed: bool,
    mirrors: Vec<Mirror>,
    held: BTreeMap<u64, Holding>,
    reported: BTreeSet<Vec<u8>>,
    vectors: WideVectors,
}

#[derive(Default)]
struct Holding {
    handles: u32,
    claims: i32,
}

pub struct Turn<'a> {
    pub vault: &'a mut Vault<HostDisk>,
    pub ledger: &'a Ledger,
    pub mirrors: &'a mut Vec<Mirror>,
    held: &'a mut BTreeMap<u64, Holding>,
    is_writable: bool,
}

impl Mounted {
    pub fn open(index: usize) -> core::result::Result<Self, VaultNews> {
        let (site, mut state) = (Site::of(index), State::default());
        let ledger = crate::fs::unnamed_file().map_err(|error| VaultNews::Failed(error.describe().into()))?;
        let (layer, root, vault) = state.vectors.spare(|| match &site.mount.image {
            Some(image) => Layer::start(&site, image).map(|(layer, vault)| (Some(layer), None, vault)),
            None => site.open().map(|vault| (None, vault.root(), vault)),
        })?;
        root.into_iter().for_each(|root| super::tell(index, VaultNews::Root(root)));
        state.vault = Some(vault);
        Ok(Self { index, site, ledger: Ledger::of(index, ledger.into()), layer, state: Mutex::new(state) })
    }

    /// For a fresh picoprocess to [join](Self::join).
    pub fn save(&self, out: &mut Saver) -> errno::Result<()> {
        self.share(false)?;
        out.lend(self.ledger.file())?;
        self.layer.iter().try_for_each(|layer| layer.save(out))
    }

    pub fn join(index: usize, input: &mut Restorer) -> errno::Result<Self> {
        let (site, ledger) = (Site::of(index), Ledger::of(index, Save::restore(input)?));
        let layer = site.mount.image.as_ref().map(|_| Layer::restore(input)).transpose()?;
        Ok(Self { index, site, ledger, layer, state: Mutex::new(State { is_shared: true, ..State::default() }) })
    }

    /// Whether changes to it outlast the sandbox.
    pub fn keeps_changes(&self) -> bool {
        self.site.is_writable && self.layer.is_none()
    }

    fn attach(&self) -> Result<Vault<HostDisk>> {
        self.layer.as_ref().map_or_else(|| self.site.attach(), |layer| layer.attach(&self.site))
    }

    /// `path` is of the file that `body` is about, from the top of the vault.
    pub fn turn<T>(
        &self,
        path: impl FnOnce() -> Vec<u8>,
        body: impl FnOnce(&mut Turn<'_>) -> Result<T>,
    ) -> pal_abi::Result<T> {
        let State { vault, is_shared, is_fixed, mirrors, held, reported, vectors } = &mut *self.state.lock();
        let outcome = vectors.spare(|| {
            let vault = match vault {
                Some(vault) => vault,
                None => vault.insert(self.attach()?),
            };
            let _exclusion = is_shared.then(|| self.ledger.exclude()).transpose()?;
            if *is_shared {
                vault.disk().ledger.lock().get_or_insert_with(|| self.ledger.clone());
                let head;
                (head, *mirrors) = self.ledger.head_and_mirrors()?;
                vault.follow(&head)?;
            }
            *is_fixed = !self.site.is_writable;
            body(&mut Turn { vault, ledger: &self.ledger, mirrors, held, is_writable: self.site.is_writable })
        });
        outcome.map_err(|error| {
            let vault::Error::Plain(error) = error else {
                let path = path();
                if reported.len() < MOST_REPORTS && reported.insert(path.clone()) {
                    super::tell(self.index, VaultNews::Damaged(Some(path)));
                }
                return Error::Io;
            };
            error
        })
    }

    /// As [`Self::turn`], for a `body` that changes nothing, uses no mirror, and can be run again.
    ///
    /// It takes no lock among picoprocesses if nothing has changed since the last turn. Another may then overwrite blocks
    /// while they are read, but that shows as damage, and never as wrong data.
    pub fn glance<T>(
        &self,
        path: impl FnOnce() -> Vec<u8>,
        mut body: impl FnMut(&mut Turn<'_>) -> Result<T>,
    ) -> pal_abi::Result<T> {
        let mut state = self.state.lock();
        let State { vault, is_shared, is_fixed, mirrors, held, vectors, .. } = &mut *state;
        if let Some(vault) = vault
            && (!*is_shared || *is_fixed || self.ledger.head() == Ok(*vault.head()))
        {
            let mut turn = Turn { vault, ledger: &self.ledger, mirrors, held, is_writable: false };
            match vectors.spare(|| body(&mut turn)) {
                Ok(value) => return Ok(value),
                Err(vault::Error::Plain(error)) => return Err(error),
                Err(_) => {}
            }
        }
        drop(state);
        self.turn(path, body)
    }

    /// Before another picoprocess gets the ledger. A copy gets a claim on each open file too.
    pub fn share(&self, for_copy: bool) -> pal_abi::Result<()> {
        let mut state = self.state.lock();
        if let Some(vault) = state.vault.as_ref().filter(|_| !state.is_shared) {
            self.ledger.set_head(vault.head())?;
        }
        state.is_shared = true;
        let has_claims = for_copy && !state.held.is_empty();
        drop(state);
        let claim_all =
            |turn: &mut Turn<'_>| Ok(turn.held.keys().try_for_each(|inode| turn.ledger.claim(*inode, 1).map(drop))?);
        if has_claims { self.turn(Vec::new, claim_all) } else { Ok(()) }
    }

    pub fn become_copy(&self) {
        let state = &mut *self.state.lock();
        state.vault.iter_mut().for_each(Vault::end_session);
        state.held.values_mut().for_each(|holding| holding.claims = 1);
    }

    /// For a handle that has come with a claim.
    pub fn adopt(&self, inode: u64) {
        let mut state = self.state.lock();
        let holding = state.held.entry(inode).or_default();
        (holding.handles, holding.claims) = (holding.handles + 1, holding.claims + 1);
    }

    pub fn release_all(&self) {
        let inodes: Vec<_> = self.state.lock().held.keys().copied().collect();
        for inode in inodes {
            let _ = self.turn(Vec::new, |turn| turn.give_up(inode));
        }
    }

    /// At the end of the sandbox.
    pub fn close(&self) {
        if self.keeps_changes() {
            let root = self.turn(Vec::new, |turn| turn.write_back_all().and_then(|()| turn.vault.close()));
            super::tell(self.index, root.map_or_else(|error| news_of(error.into()), VaultNews::Root));
        }
    }
}

impl Turn<'_> {
    /// For a new handle that can read or write.
    pub fn hold(&mut self, inode: u64) -> Result<()> {
        if !self.held.contains_key(&inode) {
            self.ledger.claim(inode, 1)?;
        }
        self.held.entry(inode).or_insert(Holding { handles: 0, claims: 1 }).handles += 1;
        Ok(())
    }

    pub fn release(&mut self, inode: u64) -> Result<()> {
        let Some(holding) = self.held.get_mut(&inode) else { return Ok(()) };
        holding.handles -= 1;
        if holding.handles == 0 { self.give_up(inode) } else { Ok(()) }
    }

    fn give_up(&mut self, inode: u64) -> Result<()> {
        let claims = self.held.remove(&inode).map_or(0, |holding| holding.claims);
        if self.ledger.claim(inode, -claims)? != 0 {
            return Ok(());
        }
        self.retire_mirror(inode)?;
        if self.is_writable { self.vault.free(inode) } else { Ok(()) }
    }

    /// For a file that has just lost its last name.
    pub fn free_unless_open(&mut self, inode: Option<u64>) {
        // The name is gone whatever happens here, and the end of the run frees what is left.
        let _ = inode.map(|inode| if self.held.contains_key(&inode) { Ok(()) } else { self.give_up(inode) });
    }
}
