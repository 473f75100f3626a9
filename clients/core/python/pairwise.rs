//! Post-quantum channels.

use pyo3::prelude::*;

use super::devices::Descriptor;
use super::{Blob, Bytes, Keyring, in_batch};
use crate::channel::Channel;
use crate::device::{Device, Digest};
use crate::envelope::{ChannelId, Envelope};
use crate::error::Result;
use crate::pq_ratchet::Cadence;
use crate::prekey::{KeyId, Prekey, PrekeySecret};

#[pyclass(frozen, get_all, module = "pqmatrix._core")]
pub(super) struct MessageInfo {
    channel_id: ChannelId,
    sender: Digest,
    takes_step: bool,
    handshake: Option<(Descriptor, KeyId)>,
    signing_key: Option<Vec<u8>>,
}

#[pyfunction]
pub(super) fn inspect_message(message: &[u8]) -> Result<MessageInfo> {
    let Envelope { channel_id, sender, handshake, endorsement, step, .. } = Envelope::decode(message)?;
    Ok(MessageInfo {
        channel_id,
        sender,
        takes_step: step.ciphertext.is_some(),
        handshake: handshake.map(|handshake| (handshake.initiator.into(), handshake.prekey_id)),
        signing_key: endorsement.map(|endorsement| endorsement.key.to_vec()),
    })
}

#[pymethods]
impl Keyring {
    fn initiate(
        &self,
        py: Python,
        verified_prekeys: Vec<(Bytes, Bytes)>,
        authenticated: bool,
        now: u64,
    ) -> Vec<Option<(ChannelId, Blob)>> {
        let initiate = |(owner, prekey): &(Bytes, Bytes)| -> Result<_> {
            let (owner, prekey) = (Device::decode(owner)?, Prekey::already_verified(prekey)?);
            let channel = Channel::initiate(&self.0.identity, &owner, &prekey, authenticated, now)?;
            Ok((channel.id(), self.0.save(&channel)?))
        };
        in_batch(py, &verified_prekeys, |item| initiate(item).ok())
    }

    #[pyo3(signature = (prekey, message, now, verified_initiator = None))]
    fn accept(
        &self,
        py: Python,
        prekey: &[u8],
        message: &[u8],
        now: u64,
        verified_initiator: Option<&[u8]>,
    ) -> Result<(Blob, Vec<u8>)> {
        py.detach(|| {
            let (prekey, message): (PrekeySecret, _) = (self.0.load(prekey)?, Envelope::decode(message)?);
            let (channel, plaintext) =
                Channel::accept(&self.0.identity, &prekey, &message, now, verified_initiator)?;
            Ok((self.0.save(&channel)?, plaintext))
        })
    }

    fn encrypt(
        &self,
        py: Python,
        messages: Vec<(Bytes, Bytes)>,
        now: u64,
        ratchet_messages: u64,
        ratchet_period: u64,
    ) -> Vec<Option<(Blob, Vec<u8>)>> {
        let cadence = Cadence { messages: ratchet_messages, period: ratchet_period };
        let encrypt = |(channel, plaintext): &(Bytes, Bytes)| -> Result<_> {
            let (channel, message) = self.0.load::<Channel>(channel)?.encrypt(plaintext, cadence, now)?;
            Ok((self.0.save(&channel)?, message))
        };
        in_batch(py, &messages, |item| encrypt(item).ok())
    }

    fn decrypt(&self, py: Python, channel: &[u8], message: &[u8], now: u64) -> Result<(Blob, Vec<u8>)> {
        py.detach(|| {
            let (channel, plaintext) =
                self.0.load::<Channel>(channel)?.decrypt(&Envelope::decode(message)?, now)?;
            Ok((self.0.save(&channel)?, plaintext))
        })
    }
}
