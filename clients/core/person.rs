//! A person's ML-DSA-65 key, which certifies their devices, and the box in which it is kept on the server.
//!
//! ```text
//! certificate = version || public key[1952] || ML-DSA-65 signature of label("certificate") || descriptor
//! slot        = version || salt[16] || AEAD(KDF(secret, "box-slot", salt), label("box-slot"), box key)
//! content     = version || AEAD(box key, label("box"), master key[32] || ML-DSA seed[32] || storage key[32])
//! ```
//!
//! A slot's secret is a random recovery key, never a passphrase, so it is not stretched.

use zeroize::Zeroizing;

use crate::cross_signing::StorageKey;
use crate::device::Device;
use crate::encoding::{Reader, VERSION};
use crate::error::Result;
use crate::signing::{Endorsement, SigningKey, key_hash};
use crate::symmetric::{Secret, label, random};

/// Checks that the key in a certificate has signed this device, and returns that key's hash.
pub fn verify_certificate(bytes: &[u8], device: &Device) -> Result<[u8; 32]> {
    let mut reader = Reader::new(bytes, "certificate");
    reader.version()?;
    let endorsement = Endorsement::read(&mut reader)?;
    reader.finish()?;
    endorsement.verify_by_any_key(device, "certificate", &[])?;
    Ok(key_hash(endorsement.key))
}

/// An opened box. It lives for one operation: no device keeps what is in it.
pub struct KeyBox {
    box_key: Secret,
    /// The public master key that the ML-DSA key goes with.
    pub master: [u8; 32],
    seed: Secret,
    storage_key: Secret,
}

impl KeyBox {
    /// The ML-DSA key of an `earlier` box stays only if the master key does. Its slots open the new box only if
    /// the storage key stays, since one of them is under that key.
    pub fn new(master: [u8; 32], storage_key: &StorageKey, earlier: Option<&Self>) -> Result<Self> {
        let keep_or_draw =
            |secret: Option<&Secret>| secret.map_or_else(Secret::random, |s| Secret::from_slice(s.expose()));
        Ok(Self {
            box_key: keep_or_draw(
                earlier
                    .filter(|earlier| earlier.storage_key.expose() == storage_key.expose())
                    .map(|earlier| &earlier.box_key),
            )?,
            master,
            seed: keep_or_draw(
                earlier.filter(|earlier| earlier.master == master).map(|earlier| &earlier.seed),
            )?,
            storage_key: Secret::from_slice(storage_key.expose())?,
        })
    }

    /// The inverse of [`KeyBox::slot`] and [`KeyBox::content`].
    pub fn unlock(slot: &[u8], secret: &[u8], content: &[u8]) -> Result<Self> {
        let mut reader = Reader::new(slot, "box slot");
        reader.version()?;
        let slot_key = Secret::derive(secret, "box-slot", reader.take(16)?)?;
        let box_key =
            Secret::from_slice(&slot_key.decrypt(&label("box-slot"), reader.rest(), "box slot")?)?;
        let mut reader = Reader::new(content, "box");
        reader.version()?;
        let plaintext = box_key.decrypt(&label("box"), reader.rest(), "box")?;
        let mut reader = Reader::new(&plaintext, "box");
        let (master, seed) = (reader.array()?, Secret::from_slice(reader.take(32)?)?);
        Ok(Self { box_key, master, seed, storage_key: Secret::from_slice(reader.rest())? })
    }

    /// Lets one more secret open the box.
    pub fn slot(&self, secret: &[u8]) -> Result<Vec<u8>> {
        let salt: [u8; 16] = random()?;
        let wrapped =
            Secret::derive(secret, "box-slot", &salt)?.encrypt(&label("box-slot"), self.box_key.expose())?;
        Ok([&[VERSION][..], &salt, &wrapped].concat())
    }

    /// What the box holds, encrypted.
    pub fn content(&self) -> Result<Vec<u8>> {
        let plaintext =
            Zeroizing::new([&self.master[..], self.seed.expose(), self.storage_key.expose()].concat());
        Ok([vec![VERSION], self.box_key.encrypt(&label("box"), &plaintext)?].concat())
    }

    /// The key of the account's secret storage.
    pub fn storage_key(&self) -> Result<StorageKey> {
        StorageKey::new(self.storage_key.expose())
    }

    /// The hash by which peers know the ML-DSA key.
    pub fn key_hash(&self) -> Result<[u8; 32]> {
        Ok(key_hash(SigningKey::new(&self.seed)?.public()))
    }

    /// Says that the device is this person's.
    pub fn certify(&self, device: &Device) -> Result<Vec<u8>> {
        let key = SigningKey::new(&self.seed)?;
        Ok([&[VERSION][..], key.public(), &key.sign(device, "certificate", &[])?].concat())
    }
}
