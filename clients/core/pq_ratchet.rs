//! The PQ ratchet, which keys a channel's outer AEAD. It knows nothing of Olm or of byte layouts.
//!
//! One end offers a fresh KEM key. The other encapsulates to it, and that is the next step for both:
//!
//! ```text
//! root_0    = key("pq-root")
//! root_n    = KDF(root_(n-1) || SS, "pq-step", H("pq-step", offer || ciphertext))
//! outer key = KDF(root_n, "outer-initiator" or "outer-responder", "")
//! ```
//!
//! KEM material travels only in the first message of a turn, so a silent peer costs none, and it is
//! repeated each turn until answered. If both ends offer, the initiator's offer stands.

use std::collections::VecDeque;
use std::mem;

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::encoding::StoredBytes;
use crate::error::{Error, Result};
use crate::kem::{KemSecret, Suite};
use crate::symmetric::{Secret, hash};

/// For late messages. Olm keeps as many receiving chains.
const KEPT_STEPS: usize = 5;

/// When to offer the next step: after either bound.
#[derive(Clone, Copy)]
pub struct Cadence {
    /// Messages in both directions since the last step.
    pub messages: u64,
    /// Milliseconds since the last step.
    pub period: u64,
}

/// What a message says of the ratchet.
pub struct Step<Bytes> {
    /// The step whose key protects the message.
    pub number: u32,
    /// The encapsulation that leads to this step.
    pub ciphertext: Option<Bytes>,
    /// A KEM key for the step after it.
    pub offer: Option<Bytes>,
}

#[derive(Serialize, Deserialize)]
enum Pending {
    Nothing,
    OurOffer(KemSecret),
    TheirOffer(StoredBytes),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PqRatchet {
    suite: Suite,
    is_initiator: bool,
    step: u32,
    root: Secret,
    /// The newest first.
    earlier_roots: VecDeque<Secret>,
    pending: Pending,
    /// Our last encapsulation, until the peer sends under its step.
    unconfirmed: Option<StoredBytes>,
    messages: u64,
    stepped_at: u64,
    is_new_turn: bool,
}

fn outer_key(root: &Secret, from_initiator: bool) -> Result<Secret> {
    Secret::derive(root.expose(), if from_initiator { "outer-initiator" } else { "outer-responder" }, &[])
}

impl PqRatchet {
    pub(crate) fn new(root: Secret, suite: Suite, is_initiator: bool, now: u64) -> Self {
        Self {
            suite,
            is_initiator,
            step: 0,
            root,
            earlier_roots: VecDeque::new(),
            pending: Pending::Nothing,
            unconfirmed: None,
            messages: 0,
            stepped_at: now,
            is_new_turn: true,
        }
    }

    /// Returns what the next message says, and its key. An offer waits if it does not fit into `space` bytes.
    pub(crate) fn send(
        &mut self,
        cadence: Cadence,
        now: u64,
        space: usize,
    ) -> Result<(Step<StoredBytes>, Secret)> {
        let kem = self.suite.kem();
        if let Pending::TheirOffer(offer) = &self.pending {
            let (ciphertext, shared) = kem.encapsulate(offer)?;
            self.advance(&shared, hash("pq-step", &[offer, &ciphertext]), now)?;
            self.unconfirmed = Some(ciphertext.into());
        }
        self.messages += 1;
        let mut step = Step { number: self.step, ciphertext: None, offer: None };
        if mem::take(&mut self.is_new_turn) {
            step.ciphertext = self.unconfirmed.clone();
            if step.ciphertext.as_deref().map_or(0, <[u8]>::len) + kem.public_key_length() <= space {
                step.offer = self.offer(cadence, now)?;
            }
        }
        Ok((step, outer_key(&self.root, self.is_initiator)?))
    }

    fn offer(&mut self, cadence: Cadence, now: u64) -> Result<Option<StoredBytes>> {
        if let Pending::OurOffer(secret) = &self.pending {
            return Ok(Some(self.suite.kem().expand(secret)?.public));
        }
        if self.messages < cadence.messages && now.abs_diff(self.stepped_at) < cadence.period {
            return Ok(None);
        }
        let (secret, key_pair) = self.suite.kem().generate()?;
        self.pending = Pending::OurOffer(secret);
        Ok(Some(key_pair.public))
    }

    /// Returns the message's key. The caller must drop this state unless the key opens the message.
    pub(crate) fn receive(&mut self, step: &Step<&[u8]>, now: u64) -> Result<Secret> {
        if step.number > self.step {
            self.follow(step, now)?;
        }
        self.messages += 1;
        self.is_new_turn = true;
        if step.number < self.step {
            let root = self.earlier_roots.get((self.step - step.number - 1) as usize);
            // Too old to check. If it was no repeat, recovery fetches what it held.
            return outer_key(root.ok_or(Error::Duplicate)?, !self.is_initiator);
        }
        self.unconfirmed = None;
        let ours_stands = self.is_initiator && matches!(self.pending, Pending::OurOffer(_));
        if let Some(offer) = step.offer.filter(|_| !ours_stands) {
            if offer.len() != self.suite.kem().public_key_length() {
                return Err(Error::Malformed("KEM public key"));
            }
            self.pending = Pending::TheirOffer(offer.to_vec().into());
        }
        outer_key(&self.root, !self.is_initiator)
    }

    fn follow(&mut self, step: &Step<&[u8]>, now: u64) -> Result<()> {
        let (Pending::OurOffer(secret), Some(ciphertext), 1) =
            (&self.pending, step.ciphertext, step.number - self.step)
        else {
            return Err(self.unknown(step.number));
        };
        let key_pair = self.suite.kem().expand(secret)?;
        let shared = self.suite.kem().decapsulate(&key_pair, ciphertext)?;
        self.advance(&shared, hash("pq-step", &[&key_pair.public, ciphertext]), now)
    }

    pub(crate) fn unknown(&self, wanted: u32) -> Error {
        Error::UnknownStep { current: self.step, wanted }
    }

    fn advance(&mut self, shared: &Secret, exchange: [u8; 32], now: u64) -> Result<()> {
        let material = Zeroizing::new([self.root.expose().as_slice(), shared.expose()].concat());
        let root = Secret::derive(&material, "pq-step", &exchange)?;
        self.earlier_roots.push_front(mem::replace(&mut self.root, root));
        self.earlier_roots.truncate(KEPT_STEPS - 1);
        self.step = self.step.checked_add(1).ok_or(Error::OutOfStep)?;
        (self.pending, self.messages, self.stepped_at) = (Pending::Nothing, 0, now);
        Ok(())
    }
}
