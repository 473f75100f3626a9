//! The file in which an inviter hands over a room's keys: ours under a PSK, or Matrix's as an encrypted attachment.
//!
//! ```text
//! bundle   = version || AEAD(file key, label("bundle"), entries)
//! file key = KDF(PSK, "bundle", epoch id || H("bundle", var(room id) || var(sender descriptor)))
//! entry    = var(metadata) || var(Megolm key)
//! ```

use aws_lc_rs::cipher::{AES_256, EncryptingKey, UnboundCipherKey};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::cross_signing::counter_mode;
use crate::device::Device;
use crate::encoding::{Reader, VERSION, var};
use crate::epoch::Epoch;
use crate::error::Result;
use crate::megolm::RoomKey;
use crate::symmetric::{Secret, hash, label, random};
use crate::vault::Entry;

impl Epoch {
    /// Encrypts a room's keys.
    pub fn pack_bundle(&self, room_id: &str, sender: &Device, entries: &[Entry]) -> Result<Vec<u8>> {
        // Sized up front, so that it never moves.
        let length = entries.iter().map(|(metadata, key)| metadata.len() + key.0.len() + 4).sum();
        let mut plaintext = Zeroizing::new(Vec::with_capacity(length));
        for (metadata, key) in entries {
            plaintext.extend_from_slice(&var(metadata)?);
            plaintext.extend_from_slice(&Zeroizing::new(var(&key.0)?));
        }
        Ok([vec![VERSION], self.file_key(room_id, sender)?.encrypt(&label("bundle"), &plaintext)?].concat())
    }

    /// The inverse of [`Epoch::pack_bundle`].
    pub fn unpack_bundle(&self, room_id: &str, sender: &Device, bundle: &[u8]) -> Result<Vec<Entry>> {
        let mut reader = Reader::new(bundle, "bundle");
        reader.version()?;
        let plaintext = self.file_key(room_id, sender)?.decrypt(&label("bundle"), reader.rest(), "bundle")?;
        let (mut reader, mut entries) = (Reader::new(&plaintext, "bundle entry"), Vec::new());
        while !reader.is_empty() {
            entries.push((reader.var()?.to_vec(), RoomKey::checked(reader.var()?.to_vec())?));
        }
        Ok(entries)
    }

    fn file_key(&self, room_id: &str, sender: &Device) -> Result<Secret> {
        self.derive("bundle", &hash("bundle", &[&var(room_id.as_bytes())?, &var(sender.descriptor)?]))
    }
}

/// The AES-256-CTR key of an encrypted attachment. The caller checks the file's hash.
#[derive(Serialize, Deserialize)]
pub struct AttachmentKey {
    pub(crate) key: Secret,
    /// The first counter block.
    pub iv: [u8; 16],
}

impl AttachmentKey {
    /// From an `EncryptedFile`.
    pub fn new(key: &[u8], iv: [u8; 16]) -> Result<Self> {
        Ok(Self { key: Secret::from_slice(key)?, iv })
    }

    /// The counter, which is the IV's second half, starts at zero as the specification demands.
    pub fn generate() -> Result<Self> {
        Ok(Self {
            key: Secret::random()?,
            iv: (u128::from(u64::from_be_bytes(random()?)) << 64).to_be_bytes(),
        })
    }

    /// Encrypts and decrypts alike.
    pub fn apply(&self, input: &[u8]) -> Result<Zeroizing<Vec<u8>>> {
        counter_mode(
            &EncryptingKey::ctr(UnboundCipherKey::new(&AES_256, self.key.expose())?)?,
            self.iv,
            input,
        )
    }
}
