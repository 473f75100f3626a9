//! Post-quantum channels.

use pyo3::prelude::*;

use super::devices::Descriptor;
use super::{Blob, Bytes, Keyring};
use crate::channel::Channel;
use crate::device::{Device, Digest};
use crate::envelope::{ChannelId, Envelope};
use crate::error::Result;
use crate::prekey::{KeyId, Prekey, PrekeySecret};

type HandshakeInfo = (Descriptor, KeyId);

#[pyfunction]
pub(super) fn inspect_message(message: &[u8]) -> Result<(ChannelId, Digest, Option<HandshakeInfo>)> {
    let Envelope { channel_id, sender, handshake, .. } = Envelope::decode(message)?;
    Ok((channel_id, sender, handshake.map(|handshake| (handshake.initiator.into(), handshake.prekey_id))))
}

#[pymethods]
impl Keyring {
    fn initiate(&self, py: Python, verified_prekeys: Vec<(Bytes, Bytes)>) -> Vec<Option<(ChannelId, Blob)>> {
        let initiate = |(owner, prekey): &(Bytes, Bytes)| -> Result<_> {
            let channel = Channel::initiate(
                &self.0.identity,
                &Device::decode(owner)?,
                &Prekey::already_verified(prekey)?,
            )?;
            Ok((channel.id(), self.0.save(&channel)?))
        };
        py.detach(|| verified_prekeys.iter().map(|item| initiate(item).ok()).collect())
    }

    fn accept(&self, py: Python, prekey: &[u8], message: &[u8]) -> Result<(Blob, Vec<u8>)> {
        py.detach(|| {
            let prekey: PrekeySecret = self.0.load(prekey)?;
            let (channel, plaintext) =
                Channel::accept(&self.0.identity, &prekey, &Envelope::decode(message)?)?;
            Ok((self.0.save(&channel)?, plaintext))
        })
    }

    fn encrypt(&self, py: Python, messages: Vec<(Bytes, Bytes)>) -> Vec<Option<(Blob, Vec<u8>)>> {
        let encrypt = |(channel, plaintext): &(Bytes, Bytes)| -> Result<_> {
            let (channel, message) = self.0.load::<Channel>(channel)?.encrypt(plaintext)?;
            Ok((self.0.save(&channel)?, message))
        };
        py.detach(|| messages.iter().map(|item| encrypt(item).ok()).collect())
    }

    fn decrypt(&self, py: Python, channel: &[u8], message: &[u8]) -> Result<(Blob, Vec<u8>)> {
        py.detach(|| {
            let (channel, plaintext) =
                self.0.load::<Channel>(channel)?.decrypt(&Envelope::decode(message)?)?;
            Ok((self.0.save(&channel)?, plaintext))
        })
    }
}
