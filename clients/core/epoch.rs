//! A room's pre-shared key: wrapped for each device, and used to seal Megolm keys.
//!
//! ```text
//! epoch id = KDF(PSK, "epoch-id", header)
//! wrap     = version || prekey id[8] || KEM ciphertext || once(wrap key, PSK)
//! wrap key = KDF(KEM secret, "wrap", epoch id || H("wrap", var(descriptor) || prekey body || KEM ciphertext))
//! sealed   = version || session id[32] || u32(index) || once(seal key, Megolm ratchet[128])
//! seal key = KDF(PSK, "seal", epoch id || H("seal", var(room id) || var(sender descriptor) || session id || u32(index)))
//! ```
//!
//! The header is opaque here. Who may hold an epoch, and for how long, is the machine's business.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use serde::{Deserialize, Serialize};

use crate::device::Device;
use crate::encoding::{Reader, VERSION, var};
use crate::error::{Error, Result};
use crate::megolm::RoomKey;
use crate::prekey::{KeyId, Kind, Prekey, PrekeySecret};
use crate::symmetric::{Secret, hash};

/// A commitment to a PSK and its header.
pub type EpochId = [u8; 32];

/// An epoch whose PSK matches its id.
#[derive(Serialize, Deserialize)]
pub struct Epoch {
    /// The commitment.
    pub id: EpochId,
    psk: Secret,
}

/// A PSK wrapped for one device.
pub struct Wrap<'a> {
    /// The prekey that opens it.
    pub prekey_id: KeyId,
    rest: &'a [u8],
}

impl<'a> Wrap<'a> {
    /// Reads the part that needs no key.
    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        let mut reader = Reader::new(bytes, "wrapped PSK");
        reader.version()?;
        Ok(Self { prekey_id: reader.array()?, rest: reader.rest() })
    }
}

/// A Megolm key sealed under an epoch.
pub struct SealedKey<'a> {
    /// The session's Ed25519 key.
    pub session_id: [u8; 32],
    /// The first message that the key opens.
    pub index: u32,
    ciphertext: &'a [u8],
}

impl<'a> SealedKey<'a> {
    /// Reads the part that needs no key.
    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        let mut reader = Reader::new(bytes, "sealed key");
        reader.version()?;
        let (session_id, index) = (reader.array()?, u32::from_be_bytes(reader.array()?));
        let ciphertext = reader.take(128 + 16)?;
        reader.finish()?;
        Ok(Self { session_id, index, ciphertext })
    }
}

fn wrap_key(
    id: &EpochId,
    holder: &Device,
    prekey_body: &[u8],
    ciphertext: &[u8],
    shared: &Secret,
) -> Result<Secret> {
    let context = hash("wrap", &[&var(holder.descriptor)?, prekey_body, ciphertext]);
    Secret::derive(shared.expose(), "wrap", &[*id, context].concat())
}

impl Epoch {
    /// Draws a PSK.
    pub fn generate(header: &[u8]) -> Result<Self> {
        Self::commit(Secret::random()?, header)
    }

    fn commit(psk: Secret, header: &[u8]) -> Result<Self> {
        Ok(Self { id: *Secret::derive(psk.expose(), "epoch-id", header)?.expose(), psk })
    }

    /// Wraps the PSK under a fresh encapsulation.
    pub fn wrap(&self, holder: &Device, prekey: &Prekey) -> Result<Vec<u8>> {
        if prekey.kind == Kind::OneTime {
            return Err(Error::Unsupported { what: "prekey kind for a wrap", value: prekey.kind as u32 });
        }
        let (ciphertext, shared) = prekey.suite.kem().encapsulate(prekey.kem_key)?;
        let wrapped =
            wrap_key(&self.id, holder, prekey.body, &ciphertext, &shared)?.encrypt_once(self.psk.expose())?;
        Ok([&[VERSION][..], &prekey.id, &ciphertext, &wrapped].concat())
    }

    /// Opens a wrap, and checks the PSK and `header` against `id`.
    pub fn from_wrap(
        id: &EpochId,
        header: &[u8],
        holder: &Device,
        prekey: &PrekeySecret,
        wrap: &Wrap,
    ) -> Result<Self> {
        let kem = prekey.suite.kem();
        let mut reader = Reader::new(wrap.rest, "wrapped PSK");
        let ciphertext = reader.take(kem.ciphertext_length())?;
        let key_pair = kem.expand(&prekey.kem)?;
        let shared = kem.decapsulate(&key_pair, ciphertext)?;
        let psk = wrap_key(id, holder, &prekey.body(&key_pair.public), ciphertext, &shared)?
            .decrypt_once(reader.rest(), "wrapped PSK")?;
        let epoch = Self::commit(Secret::from_slice(&psk)?, header)?;
        verify_slices_are_equal(&epoch.id, id).map_err(|_| Error::Unauthentic("epoch commitment"))?;
        Ok(epoch)
    }

    /// Seals a Megolm key. A session has one ratchet at each index, so each seal key meets one plaintext.
    pub fn seal(&self, room_id: &str, sender: &Device, key: &RoomKey) -> Result<Vec<u8>> {
        let (session_id, index, ratchet) = key.parts()?;
        let ciphertext = self.seal_key(room_id, sender, &session_id, index)?.encrypt_once(ratchet)?;
        Ok([&[VERSION][..], &session_id, &index.to_be_bytes(), &ciphertext].concat())
    }

    /// Opens a Megolm key that `sender` sealed for this room.
    pub fn unseal(&self, room_id: &str, sender: &Device, sealed: &SealedKey) -> Result<RoomKey> {
        let ratchet = self
            .seal_key(room_id, sender, &sealed.session_id, sealed.index)?
            .decrypt_once(sealed.ciphertext, "sealed key")?;
        RoomKey::from_parts(&sealed.session_id, sealed.index, &ratchet)
    }

    fn seal_key(&self, room_id: &str, sender: &Device, session_id: &[u8; 32], index: u32) -> Result<Secret> {
        let (room_id, sender) = (var(room_id.as_bytes())?, var(sender.descriptor)?);
        let context = hash("seal", &[&room_id, &sender, session_id, &index.to_be_bytes()]);
        self.derive("seal", &context)
    }

    pub(crate) fn derive(&self, purpose: &str, context: &[u8; 32]) -> Result<Secret> {
        Secret::derive(self.psk.expose(), purpose, &[self.id, *context].concat())
    }
}
