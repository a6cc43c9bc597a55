//! `/sys`, as far as C libraries and language runtimes read it.

use super::proc::cpus;
use super::proc::fixed::Fixed::{self, *};
use super::proc::fixed::{Numbered, Table, line};
use super::synthetic::Synthetic;
use crate::errno::{Errno, Result, ensure};
use crate::task::Task;
use alloc::sync::Arc;
use alloc::vec::Vec;
use pal_abi::{CpuSet, FileKind};

pub fn root() -> Arc<dyn Synthetic> {
    Arc::new(Directory(&[
        ("block", EMPTY),
        ("bus", EMPTY),
        ("class", Directory(&[("net", EMPTY)])),
        ("dev", Directory(&[("block", EMPTY), ("char", EMPTY)])),
        (
            "devices",
            Directory(&[("system", Directory(&[("cpu", Mixed(CPUS, &EACH_CPU)), ("node", Directory(NODES))]))]),
        ),
        ("fs", Directory(&[("cgroup", EMPTY)])),
        ("kernel", Directory(&[("mm", Directory(&[("transparent_hugepage", Directory(HUGE_PAGES))]))])),
    ]))
}

const EMPTY: Fixed = Directory(&[]);
const ALL_AS_LIST: Fixed = Made(|_| line(cpus::list(0..cpus::count())));
const ALL_AS_MASK: Fixed = Made(|_| line(cpus::mask(0..cpus::count(), cpus::count())));

const CPUS: Table = &[
    ("isolated", Text("\n")),
    ("kernel_max", Number(8 * size_of::<CpuSet>() as u64 - 1)),
    ("offline", Text("\n")),
    ("online", ALL_AS_LIST),
    ("possible", ALL_AS_LIST),
    ("present", ALL_AS_LIST),
];

const NODES: Table = &[
    ("has_cpu", Number(0)),
    ("has_memory", Number(0)),
    ("node0", Directory(&[("cpulist", ALL_AS_LIST), ("cpumap", ALL_AS_MASK), ("distance", Number(10))])),
    ("online", Number(0)),
    ("possible", Number(0)),
];

/// The host hears `MADV_HUGEPAGE`, and nothing more is promised.
const HUGE_PAGES: Table = &[("enabled", Text("always [madvise] never\n")), ("hpage_pmd_size", Number(2 << 20))];

const EACH_CPU: Numbered = Numbered {
    prefix: "cpu",
    list: |_| Ok((0..cpus::count()).collect()),
    find: |_, cpu| {
        ensure!(cpu < cpus::count(), ENOENT);
        Ok(Arc::new(OfCpu(cpu, CPU)))
    },
};

/// A part of one CPU's directory.
struct OfCpu(u32, Part);

#[derive(Clone, Copy)]
enum Part {
    Parts(&'static [(&'static str, Part)]),
    Value(fn(u32) -> Result<Vec<u8>>),
}

const OWN_NUMBER: Part = Part::Value(line);
const OWN_MASK: Part = Part::Value(|cpu| line(cpus::mask([cpu], cpus::count())));
const PACKAGE_LIST: Part = Part::Value(|_| line(cpus::list(0..cpus::count())));
const PACKAGE_MASK: Part = Part::Value(|_| line(cpus::mask(0..cpus::count(), cpus::count())));

const CPU: Part = Part::Parts(&[
    ("online", Part::Value(|_| line(1))),
    (
        "topology",
        Part::Parts(&[
            ("core_cpus", OWN_MASK),
            ("core_cpus_list", OWN_NUMBER),
            ("core_id", OWN_NUMBER),
            ("core_siblings", PACKAGE_MASK),
            ("core_siblings_list", PACKAGE_LIST),
            ("package_cpus", PACKAGE_MASK),
            ("package_cpus_list", PACKAGE_LIST),
            ("physical_package_id", Part::Value(|_| line(0))),
            ("thread_siblings", OWN_MASK),
            ("thread_siblings_list", OWN_NUMBER),
        ]),
    ),
]);

impl OfCpu {
    fn entries(&self) -> impl Iterator<Item = (&'static [u8], Self)> {
        let parts = if let Part::Parts(parts) = self.1 { parts } else { &[] };
        parts.iter().map(|(name, part)| (name.as_bytes(), Self(self.0, *part)))
    }
}

impl Synthetic for OfCpu {
    fn kind(&self) -> FileKind {
        if matches!(self.1, Part::Parts(_)) { FileKind::Directory } else { FileKind::Regular }
    }

    fn lookup(&self, _task: &Task, name: &[u8]) -> Result<Arc<dyn Synthetic>> {
        Ok(Arc::new(self.entries().find(|(own, _)| *own == name).ok_or(Errno::ENOENT)?.1))
    }

    fn list(&self, _task: &Task) -> Result<Vec<(Vec<u8>, FileKind)>> {
        Ok(self.entries().map(|(name, entry)| (name.into(), entry.kind())).collect())
    }

    fn contents(&self, _task: &Task) -> Result<Vec<u8>> {
        if let Part::Value(make) = self.1 { make(self.0) } else { Err(Errno::EINVAL) }
    }
}
