//! The vault: room keys backed up to a hybrid key, whose secret a passphrase or recovery key unlocks.
//!
//! ```text
//! key(p)     = KDF(master key, p, "")
//! public     = version || 0x00 || X25519 key[32] || suite || KEM public key
//! slot       = version || u32(KiB) || u32(passes) || salt[16] || nonce[12] || AES-256-GCM(slot key, master key)
//! slot key   = Argon2id(secret, salt, 4 lanes), or with 0 KiB: KDF(secret, "vault-slot", salt)
//! parcel     = version || EK[32] || KEM ciphertext || once(parcel key, entries)
//! parcel key = KDF(DH || KEM secret, "vault-parcel", H("vault-parcel", public || EK || KEM ciphertext))
//! entry      = var(metadata) || var(Megolm key) || HMAC-SHA256(key("vault-mac"), all before)
//! ```
//!
//! The metadata, which names room, sender and label, is opaque here.

use argon2::{Algorithm, Argon2, Block, Params, Version};
use aws_lc_rs::hmac;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::curve::{self, CurvePublic, CurveSecret};
use crate::encoding::{Reader, StoredBytes, VERSION, var};
use crate::error::{Error, Result};
use crate::kem::{KemSecret, KeyPair, Suite};
use crate::megolm::RoomKey;
use crate::symmetric::{Secret, hash, label, random};

/// RFC 9106's choice for machines with little memory.
const MEMORY_KIB: u32 = 64 * 1024;
const PASSES: u32 = 3;
const LANES: u32 = 4;
/// The server hands out the slot, and must not be able to exhaust us.
const MAX_MEMORY_KIB: u32 = 1024 * 1024;
const MAX_PASSES: u32 = 10;

/// A key's metadata, and the key.
pub type Entry = (Vec<u8>, RoomKey);

fn slot_key(secret: &str, memory: u32, passes: u32, salt: &[u8]) -> Result<Secret> {
    if memory == 0 {
        return Secret::derive(secret.as_bytes(), "vault-slot", salt);
    }
    let parameters = Params::new(memory, passes, LANES, None)
        .ok()
        .filter(|_| memory <= MAX_MEMORY_KIB && passes <= MAX_PASSES)
        .ok_or(Error::Malformed("Argon2 cost"))?;
    let mut blocks = Zeroizing::new(vec![Block::default(); parameters.block_count()]);
    Secret::filled(|key| {
        Argon2::new(Algorithm::Argon2id, Version::V0x13, parameters)
            .hash_password_into_with_memory(secret.as_bytes(), salt, key, blocks.as_mut_slice())
            .map_err(|_| Error::Library)
    })
}

/// What a device keeps. It adds entries, and reads none.
#[derive(Serialize, Deserialize)]
pub struct VaultWriter {
    x25519: CurvePublic,
    suite: Suite,
    kem_key: StoredBytes,
    mac_key: Secret,
}

impl VaultWriter {
    /// The vault's public half.
    pub fn public(&self) -> Vec<u8> {
        [&[VERSION][..], &curve::encode(&self.x25519), &[self.suite.into()], &self.kem_key].concat()
    }

    /// Encrypts entries under one encapsulation.
    pub fn pack(&self, entries: &[Entry]) -> Result<Vec<u8>> {
        // Sized up front, so that it never moves.
        let length = entries.iter().map(|(metadata, key)| metadata.len() + key.0.len() + 36).sum();
        let mut plaintext = Zeroizing::new(Vec::with_capacity(length));
        for (metadata, key) in entries {
            let signed = signed_part(metadata, &key.0)?;
            plaintext.extend_from_slice(&signed);
            plaintext.extend_from_slice(hmac::sign(&self.mac(), &signed).as_ref());
        }
        let ephemeral = CurveSecret::new(&Secret::random()?)?;
        let (ciphertext, shared) = self.suite.kem().encapsulate(&self.kem_key)?;
        let public = ephemeral.public()?;
        let key = self.parcel_key(&public, &ciphertext, [ephemeral.agree(&self.x25519)?, shared])?;
        Ok([&[VERSION][..], &public, &ciphertext, &key.encrypt_once(&plaintext)?].concat())
    }

    fn parcel_key(&self, ephemeral: &CurvePublic, ciphertext: &[u8], secrets: [Secret; 2]) -> Result<Secret> {
        let material = Zeroizing::new(secrets.each_ref().map(|secret| secret.expose().as_slice()).concat());
        Secret::derive(
            &material,
            "vault-parcel",
            &hash("vault-parcel", &[&self.public(), ephemeral, ciphertext]),
        )
    }

    fn mac(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, self.mac_key.expose())
    }
}

fn signed_part(metadata: &[u8], key: &[u8]) -> Result<Zeroizing<Vec<u8>>> {
    Ok(Zeroizing::new([var(metadata)?.as_slice(), &Zeroizing::new(var(key)?)].concat()))
}

/// An unlocked vault.
pub struct Vault {
    master: Secret,
    x25519: Secret,
    kem: KeyPair,
    /// The part that a device may keep.
    pub writer: VaultWriter,
}

impl Vault {
    /// Draws a master key. The suite must be one of ML-KEM's, whose keys come from seeds.
    pub fn generate(suite: Suite) -> Result<Self> {
        Self::from_master(Secret::random()?, suite)
    }

    fn from_master(master: Secret, suite: Suite) -> Result<Self> {
        let key = |purpose| Secret::derive(master.expose(), purpose, &[]);
        let x25519 = key("vault-x25519")?;
        let kem = suite.kem().expand(&KemSecret::Seed(key("vault-kem-d")?, key("vault-kem-z")?))?;
        let writer = VaultWriter {
            x25519: CurveSecret::new(&x25519)?.public()?,
            suite,
            kem_key: kem.public.clone(),
            mac_key: key("vault-mac")?,
        };
        Ok(Self { master, x25519, kem, writer })
    }

    /// Wraps the master key. Only a secret that people chose needs `stretch`.
    pub fn lock(&self, secret: &str, stretch: bool) -> Result<Vec<u8>> {
        let (memory, passes) = if stretch { (MEMORY_KIB, PASSES) } else { (0, 0) };
        let salt: [u8; 16] = random()?;
        let wrapped =
            slot_key(secret, memory, passes, &salt)?.encrypt(&label("vault-slot"), self.master.expose())?;
        Ok([&[VERSION][..], &memory.to_be_bytes(), &passes.to_be_bytes(), &salt, &wrapped].concat())
    }

    /// The inverse of [`Vault::lock`].
    pub fn unlock(slot: &[u8], secret: &str, suite: Suite) -> Result<Self> {
        let mut reader = Reader::new(slot, "vault slot");
        reader.version()?;
        let (memory, passes) = (u32::from_be_bytes(reader.array()?), u32::from_be_bytes(reader.array()?));
        let key = slot_key(secret, memory, passes, reader.take(16)?)?;
        Self::from_master(
            Secret::from_slice(&key.decrypt(&label("vault-slot"), reader.rest(), "vault slot")?)?,
            suite,
        )
    }

    /// Opens a parcel. Anyone can make one, so an entry without a valid MAC comes out as `None`.
    pub fn unpack(&self, parcel: &[u8]) -> Result<Vec<Option<Entry>>> {
        let kem = self.writer.suite.kem();
        let mut reader = Reader::new(parcel, "vault parcel");
        reader.version()?;
        let (ephemeral, ciphertext) = (reader.array()?, reader.take(kem.ciphertext_length())?);
        let secrets =
            [CurveSecret::new(&self.x25519)?.agree(&ephemeral)?, kem.decapsulate(&self.kem, ciphertext)?];
        let plaintext = self
            .writer
            .parcel_key(&ephemeral, ciphertext, secrets)?
            .decrypt_once(reader.rest(), "vault parcel")?;
        let (mut reader, mut entries) = (Reader::new(&plaintext, "vault entry"), Vec::new());
        while !reader.is_empty() {
            let (metadata, key, tag) = (reader.var()?, reader.var()?, reader.take(32)?);
            let is_authentic = hmac::verify(&self.writer.mac(), &signed_part(metadata, key)?, tag).is_ok();
            entries.push(is_authentic.then(|| (metadata.to_vec(), RoomKey(Zeroizing::new(key.to_vec())))));
        }
        Ok(entries)
    }
}
