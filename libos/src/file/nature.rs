//! What kind of file an open file is, and where.

use super::FileOps;
use crate::errno::Result;
use crate::fs::{Location, Unexamined};
use crate::snapshot::{Restorer, Save, Saver, saved_fields};
use alloc::boxed::Box;
use once_cell::race::OnceBox;
use pal_abi::Metadata;

pub struct Nature {
    pub ops: Box<dyn FileOps>,
    pub location: Option<Location>,
}

pub(super) enum Knowledge {
    Known(Nature),
    /// The host opened it by path, and doesn't say what it opened. Asking is put off, since most programs' next call
    /// is `fstat`, and one answer then serves both.
    Deferred(Unexamined, OnceBox<Nature>),
}

impl Knowledge {
    #[inline]
    pub fn nature(&self) -> &Nature {
        match self {
            Self::Known(nature) => nature,
            Self::Deferred(file, nature) => nature.get_or_init(|| Box::new(file.examine().0)),
        }
    }

    /// Examines the file unless that has been done, and gives the metadata that this brought.
    #[inline]
    pub fn first_metadata(&self) -> Option<Metadata> {
        let Self::Deferred(file, known) = self else { return None };
        known.get().is_none().then(|| {
            let (nature, metadata) = file.examine();
            let _ = known.set(Box::new(nature));
            metadata
        })?
    }
}

saved_fields!(Nature { ops, location });

impl Save for Knowledge {
    fn save(&self, out: &mut Saver) -> Result<()> {
        self.nature().save(out)
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        input.restore().map(Self::Known)
    }
}
