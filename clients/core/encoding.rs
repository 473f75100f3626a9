//! The building blocks of every byte layout: big-endian integers and `var(x) = u16(len(x)) || x`.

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
