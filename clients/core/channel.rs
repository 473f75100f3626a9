//! A pairwise post-quantum session: Olm inside an outer AEAD.
//!
//! Each operation consumes the channel and returns its successor, so a failure leaves no half-advanced
//! state to store. The associated data is `transcript || header`.

use serde::{Deserialize, Serialize};
use vodozemac::olm::{Session, SessionPickle};

use crate::device::{Device, Digest, Identity};
use crate::envelope::{self, ChannelId, Envelope};
use crate::error::{Error, Result};
use crate::prekey::{Prekey, PrekeySecret};
use crate::symmetric::{Secret, truncate};
use crate::{pqxdh, ratchet};

const INITIATOR_KEY: &str = "outer-initiator";
const RESPONDER_KEY: &str = "outer-responder";

/// One end of a pairwise session.
#[derive(Serialize, Deserialize)]
pub struct Channel {
    transcript: [u8; 32],
    our_digest: Digest,
    our_outer_key: Secret,
    their_outer_key: Secret,
    unsent_handshake: Option<Vec<u8>>,
    olm: SessionPickle,
}

impl Channel {
    /// Starts a channel. Its first message carries the handshake.
    pub fn initiate(our: &Identity, their: &Device, prekey: &Prekey) -> Result<Self> {
        let (agreement, handshake) = pqxdh::initiate(our, their, prekey)?;
        Ok(Self {
            transcript: agreement.transcript,
            our_digest: our.device()?.digest(),
            our_outer_key: agreement.key(INITIATOR_KEY)?,
            their_outer_key: agreement.key(RESPONDER_KEY)?,
            unsent_handshake: Some(handshake),
            olm: ratchet::initiator(&agreement)?.pickle(),
        })
    }

    /// Opens a channel's first message.
    pub fn accept(our: &Identity, prekey: &PrekeySecret, message: &Envelope) -> Result<(Self, Vec<u8>)> {
        let handshake = message.handshake.as_ref().ok_or(Error::Malformed("first message"))?;
        let agreement = pqxdh::respond(our, prekey, handshake)?;
        let channel = Self {
            transcript: agreement.transcript,
            our_digest: our.device()?.digest(),
            our_outer_key: agreement.key(RESPONDER_KEY)?,
            their_outer_key: agreement.key(INITIATOR_KEY)?,
            unsent_handshake: None,
            olm: ratchet::responder(&agreement)?.pickle(),
        };
        channel.decrypt(message)
    }

    /// The name that both ends use.
    pub fn id(&self) -> ChannelId {
        truncate(&self.transcript)
    }

    /// Returns the next state and the message.
    pub fn encrypt(mut self, plaintext: &[u8]) -> Result<(Self, Vec<u8>)> {
        let handshake = self.unsent_handshake.take();
        let mut message = envelope::header(&self.id(), &self.our_digest, handshake.as_deref());
        let mut olm = Session::from(self.olm);
        let inner = ratchet::encrypt(&mut olm, plaintext)?;
        message.extend(self.our_outer_key.encrypt(&[&self.transcript, message.as_slice()].concat(), &inner)?);
        Ok((Self { olm: olm.pickle(), ..self }, message))
    }

    /// Returns the next state and the plaintext.
    pub fn decrypt(self, message: &Envelope) -> Result<(Self, Vec<u8>)> {
        if message.channel_id != self.id() {
            return Err(Error::Unauthentic("channel id"));
        }
        let associated = [&self.transcript, message.header].concat();
        let inner = self.their_outer_key.decrypt(&associated, message.ciphertext, "pairwise message")?;
        let mut olm = Session::from(self.olm);
        let plaintext = ratchet::decrypt(&mut olm, &inner)?;
        Ok((Self { olm: olm.pickle(), ..self }, plaintext))
    }
}
