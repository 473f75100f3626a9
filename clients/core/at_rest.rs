//! Secrets leave the core only as blobs under the store key.
//!
//! ```text
//! blob    = version || nonce[12] || AES-256-GCM(store key, associated = label("store-" || kind), state)
//! keyring = version || u32(rounds) || salt[16] || nonce[12] || AES-256-GCM(PBKDF2-SHA256(passphrase), JSON)
//! ```

use std::num::NonZeroU32;

use aws_lc_rs::pbkdf2;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use vodozemac::Ed25519SecretKey;
use vodozemac::megolm::GroupSessionPickle;
use vodozemac::olm::{AccountPickle, SessionPickle};
use zeroize::Zeroizing;

use crate::bundle::AttachmentKey;
use crate::channel::Channel;
use crate::device::Identity;
use crate::encoding::Reader;
use crate::epoch::Epoch;
use crate::error::{Error, Result};
use crate::megolm::RoomKey;
use crate::prekey::PrekeySecret;
use crate::symmetric::{Secret, label, random};
use crate::vault::VaultWriter;

/// Apart from the wire's. Field names of stored types are part of it; `tests/formats` holds a frozen sample.
const VERSION: u8 = 1;
const MALFORMED: Error = Error::Malformed("stored secret");

/// State that is stored as JSON. The kind keeps one type of blob from being opened as another.
pub trait Stored: Serialize + DeserializeOwned {
    /// The purpose in the blob's associated data.
    const KIND: &str;
}

macro_rules! stored {
    ($($state:ty => $kind:literal),*) => { $(impl Stored for $state { const KIND: &str = $kind; })* };
}

stored!(
    AccountPickle => "store-account",
    AttachmentKey => "store-attachment-key",
    Channel => "store-channel",
    Ed25519SecretKey => "store-user-signing",
    Epoch => "store-epoch",
    GroupSessionPickle => "store-outbound",
    PrekeySecret => "store-prekey",
    SessionPickle => "store-olm",
    VaultWriter => "store-vault"
);

/// A buffer that wipes each allocation that it outgrows.
struct WipingBuffer(Zeroizing<Vec<u8>>);

impl std::io::Write for WipingBuffer {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let needed = self.0.len() + bytes.len();
        if needed > self.0.capacity() {
            let mut larger = Zeroizing::new(Vec::with_capacity(needed * 2));
            larger.extend_from_slice(&self.0);
            self.0 = larger;
        }
        self.0.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub(crate) fn to_json(value: &impl Serialize) -> Result<Zeroizing<Vec<u8>>> {
    let mut buffer = WipingBuffer(Zeroizing::new(Vec::with_capacity(2048)));
    serde_json::to_writer(&mut buffer, value).map_err(|_| MALFORMED)?;
    Ok(buffer.0)
}

fn passphrase_key(passphrase: &str, rounds: u32, salt: &[u8]) -> Result<Secret> {
    let rounds = NonZeroU32::new(rounds).ok_or(MALFORMED)?;
    Secret::filled(|key| {
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, rounds, salt, passphrase.as_bytes(), key);
        Ok(())
    })
}

/// The two things that never change in a store: its key and the device's identity.
#[derive(Serialize, Deserialize)]
pub struct Keyring {
    store_key: Secret,
    /// The device's post-quantum identity.
    pub identity: Identity,
}

impl Keyring {
    /// Draws a store key.
    pub fn new(identity: Identity) -> Result<Self> {
        Ok(Self { store_key: Secret::random()?, identity })
    }

    /// Encrypts the keyring under a passphrase.
    pub fn lock(&self, passphrase: &str, rounds: u32) -> Result<Vec<u8>> {
        let salt: [u8; 16] = random()?;
        let locked =
            passphrase_key(passphrase, rounds, &salt)?.encrypt(&label("store-keyring"), &to_json(self)?)?;
        Ok([&[VERSION][..], &rounds.to_be_bytes(), &salt, &locked].concat())
    }

    /// The inverse of [`Keyring::lock`].
    pub fn unlock(locked: &[u8], passphrase: &str) -> Result<Self> {
        let mut reader = Reader::new(locked, "keyring");
        reader.constant(VERSION, "store version")?;
        let key = passphrase_key(passphrase, u32::from_be_bytes(reader.array()?), reader.take(16)?)?;
        serde_json::from_slice(&key.decrypt(&label("store-keyring"), reader.rest(), "passphrase")?)
            .map_err(|_| MALFORMED)
    }

    /// Turns state into a blob.
    pub fn save<T: Stored>(&self, state: &T) -> Result<Vec<u8>> {
        self.encrypt(T::KIND, &to_json(state)?)
    }

    /// The inverse of [`Keyring::save`].
    pub fn load<T: Stored>(&self, blob: &[u8]) -> Result<T> {
        serde_json::from_slice(&self.decrypt(T::KIND, blob)?).map_err(|_| Error::DamagedSecret)
    }

    /// Room keys pile up for ever, so they are stored in their compact binary form.
    pub fn save_room_key(&self, key: &RoomKey) -> Result<Vec<u8>> {
        self.encrypt("store-room-key", &key.0)
    }

    /// The inverse of [`Keyring::save_room_key`].
    pub fn load_room_key(&self, blob: &[u8]) -> Result<RoomKey> {
        self.decrypt("store-room-key", blob).map(RoomKey)
    }

    fn encrypt(&self, kind: &str, plaintext: &[u8]) -> Result<Vec<u8>> {
        Ok([vec![VERSION], self.store_key.encrypt(&label(kind), plaintext)?].concat())
    }

    fn decrypt(&self, kind: &str, blob: &[u8]) -> Result<Zeroizing<Vec<u8>>> {
        let mut reader = Reader::new(blob, "stored secret");
        reader
            .constant(VERSION, "store version")
            .and_then(|()| self.store_key.decrypt(&label(kind), reader.rest(), "stored secret"))
            .map_err(|_| Error::DamagedSecret)
    }
}
