//! The layout of a pairwise message.
//!
//! ```text
//! header  = version || flags || channel id[16] || sender digest[8] || u32(PQ step) || [handshake]
//! message = header || nonce[12] || AES-256-GCM(Olm message)
//! ```
//!
//! Flag 0x01 says that a handshake follows. 0x02 and the step are reserved for a PQ ratchet, 0x04 for
//! ML-DSA authentication; a message that uses them is refused.

use crate::device::Digest;
use crate::encoding::{Reader, VERSION};
use crate::error::{Error, Result};
use crate::pqxdh::Handshake;

const HAS_HANDSHAKE: u8 = 0x01;
const FIRST_STEP: u32 = 0;

/// The start of a handshake's transcript hash.
pub type ChannelId = [u8; 16];

/// A pairwise message before decryption. Nothing in it is authenticated yet.
pub struct Envelope<'a> {
    /// The handshake that the message belongs to.
    pub channel_id: ChannelId,
    /// Whom to ask for a new channel if this one is unknown.
    pub sender: Digest,
    /// Present in a channel's first message.
    pub handshake: Option<Handshake<'a>>,
    pub(crate) header: &'a [u8],
    pub(crate) ciphertext: &'a [u8],
}

impl<'a> Envelope<'a> {
    /// Reads a message.
    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        let mut reader = Reader::new(bytes, "pairwise message");
        reader.version()?;
        let flags = reader.byte()?;
        if flags & !HAS_HANDSHAKE != 0 {
            return Err(Error::Unsupported { what: "flags", value: flags.into() });
        }
        let (channel_id, sender) = (reader.array()?, reader.array()?);
        let step = u32::from_be_bytes(reader.array()?);
        if step != FIRST_STEP {
            return Err(Error::Unsupported { what: "PQ step", value: step });
        }
        let handshake = (flags == HAS_HANDSHAKE).then(|| Handshake::read(&mut reader)).transpose()?;
        let (header, ciphertext) = bytes.split_at(bytes.len() - reader.rest().len());
        Ok(Self { channel_id, sender, handshake, header, ciphertext })
    }
}

pub(crate) fn header(channel_id: &ChannelId, sender: &Digest, handshake: Option<&[u8]>) -> Vec<u8> {
    let flags = if handshake.is_some() { HAS_HANDSHAKE } else { 0 };
    [&[VERSION, flags][..], channel_id, sender, &FIRST_STEP.to_be_bytes(), handshake.unwrap_or_default()]
        .concat()
}
