//! The building blocks of every byte layout: big-endian integers and `var(x) = u16(len(x)) || x`.

use std::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use vodozemac::{base64_decode, base64_encode};
use zeroize::Zeroizing;

use crate::error::{Error, Result};

/// The first byte of every format in this crate.
pub(crate) const VERSION: u8 = 1;

pub(crate) fn var(bytes: &[u8]) -> Result<Vec<u8>> {
    let length = u16::try_from(bytes.len()).map_err(|_| Error::Malformed("field of over 65,535 bytes"))?;
    Ok([&length.to_be_bytes(), bytes].concat())
}

/// A cursor whose errors name the format being read.
pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    format: &'static str,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(bytes: &'a [u8], format: &'static str) -> Self {
        Self { rest: bytes, format }
    }

    pub(crate) fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..length).ok_or(Error::Malformed(self.format))
    }

    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N)?.try_into().map_err(|_| Error::Malformed(self.format))
    }

    pub(crate) fn byte(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    /// Reads a byte that has one permitted value.
    pub(crate) fn constant(&mut self, expected: u8, what: &'static str) -> Result<()> {
        match self.byte()? {
            value if value == expected => Ok(()),
            value => Err(Error::Unsupported { what, value: value.into() }),
        }
    }

    pub(crate) fn version(&mut self) -> Result<()> {
        self.constant(VERSION, "version")
    }

    pub(crate) fn var(&mut self) -> Result<&'a [u8]> {
        let length = u16::from_be_bytes(self.array()?);
        self.take(length.into())
    }

    /// A user or device id. Whatever holds one stays small.
    pub(crate) fn name(&mut self) -> Result<&'a str> {
        str::from_utf8(self.var()?).ok().filter(|name| name.len() <= 512).ok_or(Error::Malformed(self.format))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub(crate) fn rest(self) -> &'a [u8] {
        self.rest
    }

    pub(crate) fn finish(self) -> Result<()> {
        if self.rest.is_empty() { Ok(()) } else { Err(Error::Malformed(self.format)) }
    }
}

/// Long byte strings in stored state. As base64, since a JSON array is slow and three times the size, and is
/// read into a growing buffer that would leave copies of a secret in freed memory.
#[derive(Clone)]
pub(crate) struct StoredBytes(pub(crate) Zeroizing<Vec<u8>>);

impl From<Vec<u8>> for StoredBytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Zeroizing::new(bytes))
    }
}

impl Deref for StoredBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Serialize for StoredBytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.serialize_str(&Zeroizing::new(base64_encode(&*self.0)))
    }
}

impl<'de> Deserialize<'de> for StoredBytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        base64_decode(<&str>::deserialize(deserializer)?).map(Self::from).map_err(de::Error::custom)
    }
}
