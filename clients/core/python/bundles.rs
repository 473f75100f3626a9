//! History for invitees.

use pyo3::prelude::*;

use super::rooms::StoredKey;
use super::{Blob, Bytes, Keyring};
use crate::bundle::AttachmentKey;
use crate::device::Device;
use crate::epoch::Epoch;
use crate::error::Result;

#[pyfunction]
pub(super) fn encrypt_attachment(plaintext: &[u8]) -> Result<(Vec<u8>, [u8; 16], Vec<u8>)> {
    let key = AttachmentKey::generate()?;
    Ok((key.key.expose().to_vec(), key.iv, key.apply(plaintext)?.to_vec()))
}

#[pymethods]
impl Keyring {
    fn pack_bundle(
        &self,
        py: Python,
        epoch: &[u8],
        room_id: &str,
        entries: Vec<(Vec<u8>, Bytes)>,
    ) -> Result<Vec<u8>> {
        py.detach(|| {
            let load = |(metadata, key): (Vec<u8>, Bytes)| Ok((metadata, self.0.load_room_key(&key)?));
            let entries = entries.into_iter().map(load).collect::<Result<Vec<_>>>()?;
            self.0.load::<Epoch>(epoch)?.pack_bundle(room_id, &self.0.identity.device()?, &entries)
        })
    }

    fn unpack_bundle(
        &self,
        py: Python,
        epoch: &[u8],
        room_id: &str,
        sender: &[u8],
        bundle: &[u8],
    ) -> Result<Vec<(Vec<u8>, StoredKey)>> {
        py.detach(|| {
            let entries =
                self.0.load::<Epoch>(epoch)?.unpack_bundle(room_id, &Device::decode(sender)?, bundle)?;
            entries.into_iter().map(|(metadata, key)| Ok((metadata, self.stored_key(&key)?))).collect()
        })
    }

    fn save_attachment_key(&self, key: &[u8], iv: [u8; 16]) -> Result<Blob> {
        self.0.save(&AttachmentKey::new(key, iv)?)
    }

    fn decrypt_attachment(&self, key: &[u8], ciphertext: &[u8]) -> Result<Vec<u8>> {
        Ok(self.0.load::<AttachmentKey>(key)?.apply(ciphertext)?.to_vec())
    }
}
