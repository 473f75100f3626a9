//! A pairwise post-quantum session: Olm inside an outer AEAD.
//!
//! Each operation consumes the channel and returns its successor, so a failure leaves no half-advanced
//! state to store. The associated data is `transcript || header`.

use serde::{Deserialize, Serialize};
use vodozemac::olm::{Session, SessionPickle};

use crate::device::{Device, Digest, Identity};
use crate::envelope::{self, ChannelId, Envelope, Opening};
use crate::error::{Error, Result};
use crate::pq_ratchet::{Cadence, PqRatchet};
use crate::prekey::{Prekey, PrekeySecret};
use crate::symmetric::truncate;
use crate::{pqxdh, ratchet};

/// In base64, with room for the framing, this stays under the 65,536 bytes of a to-device message.
const MAX_MESSAGE: usize = 46_000;

/// One end of a pairwise session.
#[derive(Serialize, Deserialize)]
pub struct Channel {
    transcript: [u8; 32],
    our_digest: Digest,
    unsent: Opening,
    outer: PqRatchet,
    olm: SessionPickle,
}

impl Channel {
    /// Starts a channel. Its first message carries the handshake, signed with ML-DSA if `endorse`.
    pub fn initiate(
        our: &Identity,
        their: &Device,
        prekey: &Prekey,
        endorse: bool,
        now: u64,
    ) -> Result<Self> {
        let (agreement, handshake) = pqxdh::initiate(our, their, prekey)?;
        let endorsement = endorse.then(|| our.endorse("handshake", &agreement.transcript)).transpose()?;
        Ok(Self {
            transcript: agreement.transcript,
            our_digest: our.device()?.digest(),
            unsent: Opening { handshake: Some(handshake.into()), endorsement: endorsement.map(Into::into) },
            outer: PqRatchet::new(agreement.key("pq-root")?, prekey.suite, true, now),
            olm: ratchet::initiator(&agreement)?.pickle(),
        })
    }

    /// Opens a channel's first message, and checks its endorsement if it has one.
    ///
    /// The initiator's self-signature is checked too, unless its descriptor is the `verified` one.
    pub fn accept(
        our: &Identity,
        prekey: &PrekeySecret,
        message: &Envelope,
        now: u64,
        verified: Option<&[u8]>,
    ) -> Result<(Self, Vec<u8>)> {
        let handshake = message.handshake.as_ref().ok_or(Error::Malformed("first message"))?;
        if verified != Some(handshake.initiator.descriptor) {
            handshake.verify_identity()?;
        }
        let agreement = pqxdh::respond(our, prekey, handshake)?;
        if let Some(endorsement) = &message.endorsement {
            endorsement.verify(&handshake.initiator, "handshake", &agreement.transcript)?;
        }
        let channel = Self {
            transcript: agreement.transcript,
            our_digest: our.device()?.digest(),
            unsent: Opening::default(),
            outer: PqRatchet::new(agreement.key("pq-root")?, prekey.suite, false, now),
            olm: ratchet::responder(&agreement)?.pickle(),
        };
        channel.decrypt(message, now)
    }

    /// The name that both ends use.
    pub fn id(&self) -> ChannelId {
        truncate(&self.transcript)
    }

    /// Returns the next state and the message.
    pub fn encrypt(mut self, plaintext: &[u8], cadence: Cadence, now: u64) -> Result<(Self, Vec<u8>)> {
        let opening = std::mem::take(&mut self.unsent);
        let space = MAX_MESSAGE.saturating_sub(opening.length() + plaintext.len());
        let (step, key) = self.outer.send(cadence, now, space)?;
        let mut message = envelope::header(&self.id(), &self.our_digest, opening, step)?;
        let mut olm = Session::from(self.olm);
        let inner = ratchet::encrypt(&mut olm, plaintext)?;
        message.extend(key.encrypt(&[&self.transcript, message.as_slice()].concat(), &inner)?);
        Ok((Self { olm: olm.pickle(), ..self }, message))
    }

    /// Returns the next state and the plaintext.
    pub fn decrypt(mut self, message: &Envelope, now: u64) -> Result<(Self, Vec<u8>)> {
        if message.channel_id != self.id() {
            return Err(Error::Unauthentic("channel id"));
        }
        let (associated, step) = ([&self.transcript, message.header].concat(), message.step.number);
        let inner = self
            .outer
            .receive(&message.step, now)?
            .decrypt(&associated, message.ciphertext, "pairwise message")
            // An end that was restored from a backup takes a step a second time, with another secret.
            .map_err(|error| if step > 0 { self.outer.unknown(step) } else { error })?;
        let mut olm = Session::from(self.olm);
        let plaintext = ratchet::decrypt(&mut olm, &inner)?;
        Ok((Self { olm: olm.pickle(), ..self }, plaintext))
    }
}
