//! The JSON that leads to one image's layers.

use super::blobs::Blobs;
use crate::error::{Error, Result, fail, reason};
use crate::key::{from_hex, to_hex};
use crate::text::{excerpt, show};
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::io::Read;

const MAX_JSON: u64 = 4 << 20;
const MAX_LAYERS: usize = 1024;
/// Of indexes in indexes.
const MAX_NESTING: usize = 8;
const NAMES: [&str; 2] = ["io.containerd.image.name", "org.opencontainers.image.ref.name"];

pub struct Layer {
    /// Among the blobs.
    pub name: String,
    pub digest: [u8; 32],
    /// Whether that is the SHA-256 of the blob as it is stored. Docker's archives have only that of its content.
    pub is_of_blob: bool,
}

#[derive(Deserialize)]
struct Platform {
    os: Option<String>,
    architecture: Option<String>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: String,
    platform: Option<Platform>,
    annotations: Option<BTreeMap<String, String>>,
}

/// An index has the first, and a manifest the others.
#[derive(Deserialize)]
struct Document {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

/// An entry of the `manifest.json` of `docker save`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Vec<String>,
}

#[derive(Deserialize)]
struct Config {
    #[serde(flatten)]
    platform: Platform,
    config: Option<Runtime>,
    rootfs: RootFs,
}

#[derive(Deserialize)]
struct RootFs {
    diff_ids: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Runtime {
    pub entrypoint: Option<Vec<String>>,
    pub cmd: Option<Vec<String>>,
    pub env: Option<Vec<String>>,
    pub working_dir: Option<String>,
}

impl Platform {
    fn is_ours(&self) -> bool {
        self.os.as_deref().is_none_or(|os| os == "linux")
            && self.architecture.as_deref().is_none_or(|cpu| cpu == "amd64")
    }
}

fn sha256(text: &str) -> Result<[u8; 32]> {
    let hash = text.strip_prefix("sha256:").and_then(|hex| from_hex(hex.as_bytes()));
    hash.ok_or_else(|| Error(format!("`{}` isn't a SHA-256 digest, and no other kind is read", excerpt(&show(text)))))
}

impl Descriptor {
    fn name(&self) -> Result<String> {
        Ok(format!("blobs/sha256/{}", to_hex(&sha256(&self.digest)?)))
    }

    fn names(&self) -> Vec<String> {
        NAMES.iter().filter_map(|key| self.annotations.as_ref()?.get(*key).cloned()).collect()
    }

    fn layer(&self) -> Result<Layer> {
        Ok(Layer { name: self.name()?, digest: sha256(&self.digest)?, is_of_blob: true })
    }

    fn load<T: DeserializeOwned>(&self, blobs: &Blobs) -> Result<T> {
        json(blobs, &self.name()?, Some(sha256(&self.digest)?))
    }
}

fn json<T: DeserializeOwned>(blobs: &Blobs, name: &str, expected: Option<[u8; 32]>) -> Result<T> {
    let (mut bytes, shown) = (Vec::new(), excerpt(&show(name)));
    match blobs.read(name)?.take(MAX_JSON + 1).read_to_end(&mut bytes) {
        Err(error) => fail!("can't read its {shown}: {}", reason(&error)),
        Ok(len) if len as u64 > MAX_JSON => fail!("its {shown} has more than {} MiB", MAX_JSON >> 20),
        Ok(_) if expected.is_some_and(|hash| digest(&SHA256, &bytes).as_ref() != hash) => {
            fail!("its {shown} doesn't match its digest; save the image again")
        }
        Ok(_) => serde_json::from_slice(&bytes)
            .map_err(|error| Error(format!("its {shown} is malformed: {}", excerpt(&error.to_string())))),
    }
}

/// The image that `reference` names, or the only one. `identity` tells one with several names.
fn only<T>(
    mut images: Vec<T>,
    reference: Option<&str>,
    names: impl Fn(&T) -> Vec<String>,
    identity: impl Fn(&T) -> &str,
) -> Result<T> {
    let all: Vec<_> = images.iter().flat_map(&names).take(16).map(|name| excerpt(&show(name))).collect();
    let all = if all.is_empty() { "they have no names".into() } else { format!("it has {}", all.join(", ")) };
    if let Some(wanted) = reference {
        // Tools add a registry and a tag to the name that a user knows.
        let spellings = [format!("/{wanted}"), format!("/{wanted}:latest")];
        let fits = |name: &String| spellings.iter().any(|end| format!("/{name}").ends_with(end));
        images.retain(|image| names(image).iter().any(fits));
    }
    match (images.pop(), reference) {
        (Some(image), _) if images.iter().all(|other| identity(other) == identity(&image)) => Ok(image),
        (Some(_), _) => fail!("it holds several images; choose one with --ref NAME ({all})"),
        (None, Some(wanted)) => fail!("none of its images is named {}; correct --ref ({all})", excerpt(&show(wanted))),
        (None, None) => fail!("it holds no image for linux/amd64; save that one"),
    }
}

fn from_index(blobs: &Blobs, mut reference: Option<&str>) -> Result<(Vec<Layer>, Config)> {
    let mut document: Document = json(blobs, "index.json", None)?;
    for _ in 0..=MAX_NESTING {
        match document {
            Document { manifests: Some(mut images), .. } => {
                images.retain(|image| image.platform.as_ref().is_none_or(Platform::is_ours));
                document = only(images, reference.take(), Descriptor::names, |image| &image.digest)?.load(blobs)?;
            }
            Document { config: Some(config), layers, .. } => {
                return Ok((
                    layers.iter().flatten().map(Descriptor::layer).collect::<Result<_>>()?,
                    config.load(blobs)?,
                ));
            }
            _ => fail!("its index leads to no image; save the image again"),
        }
    }
    fail!("its indexes are nested more than {MAX_NESTING} deep")
}

fn from_docker(blobs: &Blobs, reference: Option<&str>) -> Result<(Vec<Layer>, Config)> {
    let names = |image: &Saved| image.repo_tags.clone().unwrap_or_default();
    let image = only(json(blobs, "manifest.json", None)?, reference, names, |image| &image.config)?;
    let config: Config = json(blobs, &image.config, None)?;
    let digests = config.rootfs.diff_ids.as_deref().unwrap_or_default();
    if digests.len() != image.layers.len() {
        fail!("it has {} layers, and its config lists {}; save the image again", image.layers.len(), digests.len());
    }
    let layer = |(name, digest): (String, &String)| Ok(Layer { name, digest: sha256(digest)?, is_of_blob: false });
    Ok((image.layers.into_iter().zip(digests).map(layer).collect::<Result<_>>()?, config))
}

/// The layers of one image, the lowest first, and how it is run.
pub fn choose(blobs: &Blobs, reference: Option<&str>) -> Result<(Vec<Layer>, Runtime)> {
    let (layers, Config { platform, config: runtime, .. }) = match () {
        () if blobs.has("index.json") => from_index(blobs, reference)?,
        () if blobs.has("manifest.json") => from_docker(blobs, reference)?,
        () => fail!("it has no index.json or manifest.json, so it is no OCI image; to pack its files, unpack it first"),
    };
    if !platform.is_ours() {
        let [os, cpu] = [platform.os, platform.architecture].map(|word| excerpt(&show(word.unwrap_or_default())));
        fail!("it is an image for {os}/{cpu}; save the one for linux/amd64");
    }
    if layers.len() > MAX_LAYERS {
        fail!("it has {} layers, and the limit is {MAX_LAYERS}", layers.len());
    }
    Ok((layers, runtime.unwrap_or_default()))
}
