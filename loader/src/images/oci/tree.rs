//! The names that the layers so far add up to. Symbolic links resolve within it, as they would for the guest.

use crate::error::{Result, fail};
use crate::paths;
use crate::text::{excerpt, show};
use crate::vaults::copy::Entry;
use pal_abi::FileKind;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Component, Path};

const TOP: usize = 0;
const MAX_FILES: usize = 1 << 22;
/// Of all entries together: the bytes of their headers, and of the attributes and links' texts that stay in memory.
const MAX_ALL_HEADERS: u64 = 8 << 30;
const MAX_ATTRIBUTES: usize = 64 << 20;
const MAX_DEPTH: usize = 256;
const MAX_NAME: usize = 255;
const MAX_LINKS: usize = 40;

pub struct Node {
    pub entry: Entry,
    /// Where a regular file's data is in the spool.
    pub data: u64,
    children: BTreeMap<OsString, Child>,
}

#[derive(Clone, Copy)]
struct Child {
    node: usize,
    /// The last one that made it, or anything beneath it.
    layer: u32,
}

pub struct Tree {
    nodes: Vec<Node>,
    layer: u32,
    spent: Spent,
}

/// What counts toward the limits, even if a later layer has removed it.
#[derive(Default)]
struct Spent {
    entries: usize,
    headers: u64,
    attributes: usize,
}

impl Node {
    pub fn names(&self) -> impl Iterator<Item = &OsString> {
        self.children.keys()
    }

    fn is_directory(&self) -> bool {
        self.entry.kind == FileKind::Directory
    }
}

/// For a directory that no layer describes.
fn implied() -> Entry {
    Entry { kind: FileKind::Directory, permissions: 0o755, ..Entry::default() }
}

impl Default for Tree {
    fn default() -> Self {
        Self {
            nodes: vec![Node { entry: implied(), data: 0, children: BTreeMap::new() }],
            layer: 0,
            spent: Spent::default(),
        }
    }
}

impl Tree {
    pub fn begin_layer(&mut self) {
        self.layer += 1;
    }

    /// For each entry of a layer, a hard link or a whiteout too, with the bytes of its headers.
    pub fn count_entry(&mut self, headers: u64) -> Result<()> {
        self.spent.entries += 1;
        self.spent.headers += headers;
        if self.spent.entries > MAX_FILES || self.spent.headers > MAX_ALL_HEADERS {
            fail!("the layers hold more than {MAX_FILES} entries, or {} GiB of headers", MAX_ALL_HEADERS >> 30);
        }
        Ok(())
    }

    /// `path` is made of names that the tree gave.
    pub fn at(&self, path: &Path) -> &Node {
        path.iter().fold(&self.nodes[TOP], |directory, name| &self.nodes[directory.children[name].node])
    }

    fn child(&self, directory: usize, name: &OsStr) -> Option<usize> {
        self.nodes[directory].children.get(name).map(|child| child.node)
    }

    fn name(&mut self, directory: usize, name: &OsStr, node: usize) -> Result<()> {
        if name.len() > MAX_NAME || name.as_encoded_bytes().contains(&0) {
            fail!("a name has a NUL character, or more than {MAX_NAME} bytes");
        }
        self.nodes[directory].children.insert(name.into(), Child { node, layer: self.layer });
        Ok(())
    }

    fn make(&mut self, entry: Entry, data: u64) -> Result<usize> {
        if self.nodes.len() > MAX_FILES {
            fail!("the layers hold more than {MAX_FILES} files");
        }
        self.nodes.push(Node { entry, data, children: BTreeMap::new() });
        Ok(self.nodes.len() - 1)
    }

    /// The directory that `path` leads to. If it `claims` that, all on the way is made if need be, and is this layer's.
    pub fn directory(&mut self, path: &Path, claims: bool) -> Result<Option<usize>> {
        let (mut way, mut rest) = (vec![TOP], path.to_owned());
        'links: for _ in 0..=MAX_LINKS {
            let mut components = rest.components();
            while let Some(component) = components.next() {
                let here = way[way.len() - 1];
                let Component::Normal(name) = component else {
                    match component {
                        Component::RootDir => way.truncate(1),
                        Component::ParentDir => way.truncate((way.len() - 1).max(1)),
                        _ => {}
                    }
                    continue;
                };
                let next = match self.child(here, name) {
                    Some(link) if self.nodes[link].entry.kind == FileKind::Symlink => {
                        rest = paths::from_bytes(&self.nodes[link].entry.link_text).join(components.as_path());
                        continue 'links;
                    }
                    Some(next) if self.nodes[next].is_directory() => next,
                    _ if !claims => return Ok(None),
                    Some(_) => fail!("it lies beneath {}, which isn't a directory", excerpt(&show(name))),
                    None => self.make(implied(), 0)?,
                };
                if way.len() > MAX_DEPTH {
                    fail!("it lies more than {MAX_DEPTH} directories deep");
                }
                if claims {
                    self.name(here, name, next)?;
                }
                way.push(next);
            }
            return Ok(way.pop());
        }
        fail!("it leads through a loop of symbolic links")
    }

    /// The directory of the last name in `path`, and that name. `None` for the top, or if it isn't there.
    fn split<'a>(&mut self, path: &'a Path, claims: bool) -> Result<Option<(usize, &'a OsStr)>> {
        Ok(self.directory(path.parent().unwrap_or(path), claims)?.zip(path.file_name()))
    }

    /// A directory that takes another's place keeps its entries.
    pub fn put(&mut self, path: &Path, entry: Entry, data: u64) -> Result<()> {
        if entry.link_text.len() >= paths::PATH_MAX {
            fail!("it is a link of more than {} bytes", paths::PATH_MAX - 1);
        }
        let sizes = entry.xattrs.iter().map(|pair| size_of_val(pair) + pair.0.len() + pair.1.len());
        self.spent.attributes += entry.link_text.len() + sizes.sum::<usize>();
        if self.spent.attributes > MAX_ATTRIBUTES {
            fail!("the layers hold more than {} MiB of attributes and links", MAX_ATTRIBUTES >> 20);
        }
        let place = self.split(path, true)?;
        let old = place.map_or(Some(TOP), |(directory, name)| self.child(directory, name));
        let node = match old.filter(|old| self.nodes[*old].is_directory() && entry.kind == FileKind::Directory) {
            Some(old) => {
                self.nodes[old].entry = entry;
                old
            }
            None if place.is_none() => fail!("the top must be a directory"),
            None => self.make(entry, data)?,
        };
        place.map_or(Ok(()), |(directory, name)| self.name(directory, name, node))
    }

    pub fn link(&mut self, path: &Path, target: &Path) -> Result<()> {
        let file = self.split(target, false)?.and_then(|(directory, name)| self.child(directory, name));
        let file = file.filter(|file| !self.nodes[*file].is_directory());
        let Some(((directory, name), file)) = self.split(path, true)?.zip(file) else {
            fail!("it is a hard link to {}, which isn't a file of the image", excerpt(&show(target)));
        };
        self.nodes[file].entry.identity = Some((0, file as u64));
        self.name(directory, name, file)
    }

    /// Removes what lower layers have put at `name` in a directory, or else anywhere in it. The order of a layer's
    /// entries doesn't matter, so what this one has put there stays.
    pub fn white_out(&mut self, directory: &Path, name: Option<&Path>) -> Result<()> {
        let (Some(directory), layer) = (self.directory(directory, false)?, self.layer) else { return Ok(()) };
        let children = &mut self.nodes[directory].children;
        let mut pending = match name.map(Path::as_os_str) {
            Some(name) if children.get(name).is_some_and(|child| child.layer == layer) => vec![children[name].node],
            Some(name) => {
                children.remove(name);
                Vec::new()
            }
            None => vec![directory],
        };
        while let Some(directory) = pending.pop() {
            let children = &mut self.nodes[directory].children;
            children.retain(|_, child| child.layer == layer);
            pending.extend(children.values().map(|child| child.node));
        }
        Ok(())
    }
}
