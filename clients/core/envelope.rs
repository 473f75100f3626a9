//! The layout of a pairwise message.
//!
//! ```text
//! header  = version || flags || channel id[16] || sender digest[8] || u32(PQ step)
//!           || [0x01: handshake] || [0x02: endorsement] || [0x04: var(KEM ciphertext)] || [0x08: var(offer)]
//! message = header || nonce[12] || AES-256-GCM(Olm message)
//! ```

use serde::{Deserialize, Serialize};

use crate::device::Digest;
use crate::encoding::{Reader, StoredBytes, VERSION, var};
use crate::error::{Error, Result};
use crate::pq_ratchet::Step;
use crate::pqxdh::Handshake;
use crate::signing::Endorsement;

const HANDSHAKE: u8 = 0x01;
const ENDORSEMENT: u8 = 0x02;
const CIPHERTEXT: u8 = 0x04;
const OFFER: u8 = 0x08;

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
    /// The initiator's ML-DSA signature of that handshake.
    pub endorsement: Option<Endorsement<'a>>,
    /// Where the sender's PQ ratchet stands.
    pub step: Step<&'a [u8]>,
    pub(crate) header: &'a [u8],
    pub(crate) ciphertext: &'a [u8],
}

impl<'a> Envelope<'a> {
    /// Reads a message.
    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        let mut reader = Reader::new(bytes, "pairwise message");
        reader.version()?;
        let flags = reader.byte()?;
        let has = |flag: u8| flags & flag != 0;
        if has(!(HANDSHAKE | ENDORSEMENT | CIPHERTEXT | OFFER)) || (has(ENDORSEMENT) && !has(HANDSHAKE)) {
            return Err(Error::Unsupported { what: "flags", value: flags.into() });
        }
        let (channel_id, sender) = (reader.array()?, reader.array()?);
        let number = u32::from_be_bytes(reader.array()?);
        let handshake = has(HANDSHAKE).then(|| Handshake::read(&mut reader)).transpose()?;
        let endorsement = has(ENDORSEMENT).then(|| Endorsement::read(&mut reader)).transpose()?;
        let step = Step {
            number,
            ciphertext: has(CIPHERTEXT).then(|| reader.var()).transpose()?,
            offer: has(OFFER).then(|| reader.var()).transpose()?,
        };
        let (header, ciphertext) = bytes.split_at(bytes.len() - reader.rest().len());
        Ok(Self { channel_id, sender, handshake, endorsement, step, header, ciphertext })
    }
}

/// What only a channel's first message carries.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Opening {
    pub(crate) handshake: Option<StoredBytes>,
    pub(crate) endorsement: Option<StoredBytes>,
}

impl Opening {
    pub(crate) fn length(&self) -> usize {
        self.handshake.iter().chain(&self.endorsement).map(|part| part.len()).sum()
    }
}

pub(crate) fn header(
    id: &ChannelId,
    sender: &Digest,
    opening: Opening,
    step: Step<StoredBytes>,
) -> Result<Vec<u8>> {
    let parts = [
        (HANDSHAKE, opening.handshake.as_deref().map(Vec::from)),
        (ENDORSEMENT, opening.endorsement.as_deref().map(Vec::from)),
        (CIPHERTEXT, step.ciphertext.as_deref().map(var).transpose()?),
        (OFFER, step.offer.as_deref().map(var).transpose()?),
    ];
    let flags = parts.iter().filter(|(_, part)| part.is_some()).map(|(flag, _)| flag).sum();
    let mut header = [&[VERSION, flags][..], id, sender, &step.number.to_be_bytes()].concat();
    parts.into_iter().filter_map(|(_, part)| part).for_each(|part| header.extend(part));
    Ok(header)
}
