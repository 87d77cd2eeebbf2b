//! The container of every format version: safetensors with one JSON entry and a checksum.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::hash::Hasher;
use std::io::{self, Write};

use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;
use twox_hash::XxHash3_64;

use super::{FORMAT_VERSION, make_read_error, make_write_error};
use crate::error::{Error, Result};

const _: () = assert!(cfg!(target_endian = "little"), "tensors are stored little-endian");

const METADATA_KEY: &str = "kpca";

/// The name of the last tensor, which is the hash of every byte before it.
const CHECKSUM_NAME: &str = "xxh3";

/// The longest header that safetensors readers accept.
const MAX_HEADER_BYTES: usize = 100_000_000;

/// Each chunk is written while hashing has left it in cache. Chunks end at multiples of this file
/// offset, so that the page cache can hold each in one allocation.
const CHUNK_BYTES: usize = 1 << 20;

/// A row-major array that borrows from a model when saving, and from the file when loading.
pub(super) struct Tensor<'a> {
    /// The key that the tensor was read from, for error messages.
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub data: Cow<'a, [u8]>,
}

pub(super) type Tensors<'a> = BTreeMap<String, Tensor<'a>>;

/// Returns `bytes` without the trailing checksum, or an error if the checksum differs.
pub(super) fn verify_checksum(bytes: &[u8]) -> Result<&[u8]> {
    match bytes.split_last_chunk() {
        Some((body, hash)) if XxHash3_64::oneshot(body) == u64::from_le_bytes(*hash) => Ok(body),
        _ => {
            Err(Error::ModelFile("it was altered after it was saved (the checksum differs)".into()))
        }
    }
}

/// Returns the JSON entry and the tensors of a file with a supported version and a valid checksum.
pub(super) fn parse_file(bytes: &[u8]) -> Result<(Value, Tensors<'_>)> {
    let (_, header) = SafeTensors::read_metadata(bytes).map_err(make_read_error)?;
    let json = header.metadata().as_ref().and_then(|entries| entries.get(METADATA_KEY));
    let json = json.ok_or_else(|| Error::ModelFile("it was written by another program".into()))?;
    let entry: Value = serde_json::from_str(json).map_err(make_read_error)?;
    if let Some(version) = entry["version"].as_u64().filter(|&it| it > FORMAT_VERSION.into()) {
        return Err(Error::ModelFile(format!(
            "it has format version {version}, and this kpca reads up to {FORMAT_VERSION}; upgrade kpca"
        )));
    }
    verify_checksum(bytes)?;
    let mut tensors = Tensors::new();
    for (name, view) in SafeTensors::deserialize(bytes).map_err(make_read_error)?.tensors() {
        let (dtype, shape, data) = (view.dtype(), view.shape().to_vec(), view.data().into());
        tensors.insert(name.clone(), Tensor { name, dtype, shape, data });
    }
    tensors.remove(CHECKSUM_NAME);
    Ok((entry, tensors))
}

/// A file that is laid out and ready to stream, without a copy of its tensors.
pub(super) struct FileWriter<'a> {
    /// The header, then the data of each tensor.
    sections: Vec<Cow<'a, [u8]>>,
}

impl<'a> FileWriter<'a> {
    pub fn new(json: String, tensors: Tensors<'a>) -> Result<Self> {
        let mut tensors: Vec<_> = tensors.into_iter().collect();
        // Descending element size keeps every tensor aligned.
        tensors.sort_by_key(|(_, tensor)| Reverse(tensor.dtype));
        let (mut sections, mut index, mut end) = (Vec::new(), Vec::new(), 0);
        let mut add_to_index = |name, dtype, shape, length| {
            index.push((name, TensorInfo { dtype, shape, data_offsets: (end, end + length) }));
            end += length;
        };
        for (name, Tensor { dtype, shape, data, .. }) in tensors {
            add_to_index(name, dtype, shape, data.len());
            sections.push(data);
        }
        add_to_index(CHECKSUM_NAME.into(), Dtype::U8, vec![size_of::<u64>()], size_of::<u64>());
        let metadata = Metadata::new(Some(HashMap::from([(METADATA_KEY.into(), json)])), index);
        let mut header =
            serde_json::to_vec(&metadata.map_err(make_write_error)?).map_err(make_write_error)?;
        header.resize(header.len().next_multiple_of(size_of::<u64>()), b' ');
        if header.len() > MAX_HEADER_BYTES {
            return Err(make_write_error("the header with its names and metadata exceeds 100 MB"));
        }
        sections.insert(0, [&(header.len() as u64).to_le_bytes(), &header[..]].concat().into());
        Ok(Self { sections })
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let length: usize = self.sections.iter().map(|section| section.len()).sum();
        let mut bytes = crate::runtime::allocate_zeroed(length + size_of::<u64>())?;
        self.write_to(&mut bytes[..]).map_err(make_write_error)?;
        Ok(bytes)
    }

    pub fn write_to(&self, output: impl Write) -> io::Result<()> {
        let (mut output, mut hasher) = (io::BufWriter::new(output), XxHash3_64::new());
        let mut offset = 0;
        for section in &self.sections {
            let (head, rest) =
                section.split_at(section.len().min(CHUNK_BYTES - offset % CHUNK_BYTES));
            offset += section.len();
            for chunk in std::iter::once(head).chain(rest.chunks(CHUNK_BYTES)) {
                hasher.write(chunk);
                output.write_all(chunk)?;
            }
        }
        output.write_all(&hasher.finish().to_le_bytes())?;
        output.flush()
    }
}
