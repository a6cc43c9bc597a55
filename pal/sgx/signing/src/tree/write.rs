//! Lays the tree out, each page after those that it links to.

use super::Summary;
use super::hash::Hashed;
use super::scan::{File, Kind, Node};
use crate::sha256;
use sgx_manifest::{Hash, Link};
use std::collections::HashMap;
use trusted_files::{Body, Branch, Content, Entry, GROUP, PAGE_ITEMS, Page};

pub struct Writer<'a> {
    files: &'a [File],
    hashed: &'a [Hashed],
    pub bytes: Vec<u8>,
    pub summary: Summary,
    /// Files that are alike share their hashes, whether or not the host links them.
    levels: HashMap<(u64, Hash), u64>,
    last_inode: u64,
}

impl<'a> Writer<'a> {
    pub fn new(files: &'a [File], hashed: &'a [Hashed], summary: Summary) -> Self {
        Self { files, hashed, bytes: Vec::new(), summary, levels: HashMap::new(), last_inode: 0 }
    }

    pub fn root(&mut self, root: &Node) -> Link {
        self.directory(std::slice::from_ref(root))
    }

    fn entry(&mut self, node: &Node) -> Option<Entry> {
        let body = match &node.kind {
            Kind::File(None) => Body::File(None),
            &Kind::File(Some(index)) => Body::File(match &self.hashed[index] {
                Hashed::Chunks { size, hashes } => Some(self.content(*size, hashes)),
                Hashed::Unreadable => {
                    self.summary.unreadable.push(self.files[index].path.clone());
                    None
                }
                Hashed::LeftOut => return None,
            }),
            Kind::Directory(nodes) => Body::Directory(nodes.as_ref().map(|nodes| self.directory(nodes))),
            Kind::Symlink(text) => Body::Symlink(text.clone()),
        };
        self.last_inode += 1;
        let &Node { permissions, is_own, modified, .. } = node;
        Some(Entry { name: node.name.clone(), inode: self.last_inode, permissions, is_own, modified, body })
    }

    fn content(&mut self, size: u64, chunks: &[Hash]) -> Content {
        self.summary.files += 1;
        self.summary.bytes += size;
        let (mut stored, mut level) = (Vec::new(), chunks.to_vec());
        while level.len() > 1 {
            stored.extend_from_slice(level.as_flattened());
            level = level.chunks(GROUP).map(|group| sha256(group.as_flattened())).collect();
        }
        let root = level.first().copied().unwrap_or_default();
        if stored.is_empty() {
            return Content { size, root, levels: 0 };
        }
        let levels = *self.levels.entry((size, root)).or_insert_with(|| {
            self.bytes.extend_from_slice(&stored);
            (self.bytes.len() - stored.len()) as u64
        });
        Content { size, root, levels }
    }

    fn directory(&mut self, nodes: &[Node]) -> Link {
        let entries: Vec<_> = nodes.iter().filter_map(|node| self.entry(node)).collect();
        if entries.len() <= PAGE_ITEMS {
            return self.page(&Page::Entries(entries));
        }
        let leaf = |part: &[Entry]| Branch {
            first: part[0].name.clone(),
            count: part.len() as u64,
            page: self.page(&Page::Entries(part.into())),
        };
        let mut level: Vec<_> = entries.chunks(PAGE_ITEMS).map(leaf).collect();
        while level.len() > 1 {
            let index = |part: &[Branch]| Branch {
                first: part[0].first.clone(),
                count: part.iter().map(|branch| branch.count).sum(),
                page: self.page(&Page::Index(part.into())),
            };
            level = level.chunks(PAGE_ITEMS).map(index).collect();
        }
        level[0].page
    }

    fn page(&mut self, page: &Page) -> Link {
        let encoded = postcard::to_allocvec(page).expect("a vector takes any value");
        let link = Link { offset: self.bytes.len() as u64, len: encoded.len() as u32, hash: sha256(&encoded) };
        self.bytes.extend_from_slice(&encoded);
        link
    }
}
