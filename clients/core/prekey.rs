//! Prekeys: an X25519 key and a KEM key under one signature.
//!
//! ```text
//! body   = version || kind || id[8] || u64(created, ms) || 0x00 || x25519[32] || suite || KEM public key
//! prekey = body || Ed25519(label("prekey") || descriptor || body)
//! ```

use serde::{Deserialize, Serialize};
use vodozemac::olm::Account;

use crate::curve::{self, CurvePublic, CurveSecret};
use crate::device::Device;
use crate::encoding::{Reader, VERSION};
use crate::error::{Error, Result};
use crate::kem::{KemSecret, Suite};
use crate::symmetric::{Secret, random};

/// A random name for a prekey.
pub type KeyId = [u8; 8];

/// What a prekey may be used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// One handshake.
    OneTime = 1,
    /// Room rekeys, and handshakes as a last resort.
    Rotating = 2,
    /// The answers to one recovery request.
    Request = 3,
}

impl TryFrom<u8> for Kind {
    type Error = Error;

    fn try_from(id: u8) -> Result<Self> {
        [Self::OneTime, Self::Rotating, Self::Request]
            .into_iter()
            .find(|kind| *kind as u8 == id)
            .ok_or(Error::Unsupported { what: "prekey kind", value: id.into() })
    }
}

/// A peer's prekey: a view of its encoding.
pub struct Prekey<'a> {
    /// What it may be used for.
    pub kind: Kind,
    /// Its name.
    pub id: KeyId,
    /// When its owner made it, in milliseconds since 1970.
    pub created: u64,
    /// Its KEM.
    pub suite: Suite,
    pub(crate) x25519: CurvePublic,
    pub(crate) kem_key: &'a [u8],
    pub(crate) body: &'a [u8],
    signature: &'a [u8; 64],
}

impl<'a> Prekey<'a> {
    /// Reads a prekey and checks that `owner` signed it.
    pub fn verify(bytes: &'a [u8], owner: &Device) -> Result<Self> {
        let prekey = Self::already_verified(bytes)?;
        owner.verify("prekey", prekey.body, prekey.signature)?;
        Ok(prekey)
    }

    /// Reads a prekey that passed [`Prekey::verify`] earlier.
    pub fn already_verified(bytes: &'a [u8]) -> Result<Self> {
        let (body, signature) = bytes.split_last_chunk().ok_or(Error::Malformed("prekey"))?;
        let mut reader = Reader::new(body, "prekey");
        reader.version()?;
        let kind = reader.byte()?.try_into()?;
        let id = reader.array()?;
        let created = u64::from_be_bytes(reader.array()?);
        if i64::try_from(created).is_err() {
            return Err(Error::Malformed("prekey date"));
        }
        let x25519 = curve::read(&mut reader)?;
        let suite = Suite::try_from(reader.byte()?)?;
        let kem_key = reader.take(suite.kem().public_key_length())?;
        reader.finish()?;
        Ok(Self { kind, id, created, suite, x25519, kem_key, body, signature })
    }
}

/// The secret half of one of our prekeys.
#[derive(Serialize, Deserialize)]
pub struct PrekeySecret {
    pub(crate) kind: Kind,
    /// Its name.
    pub id: KeyId,
    created: u64,
    pub(crate) suite: Suite,
    x25519_public: CurvePublic,
    pub(crate) x25519: Secret,
    pub(crate) kem: KemSecret,
}

impl PrekeySecret {
    /// Makes a prekey. Returns the secret and the signed public half.
    pub fn generate(
        account: &Account,
        owner: &Device,
        kind: Kind,
        suite: Suite,
        created: u64,
    ) -> Result<(Self, Vec<u8>)> {
        let x25519 = Secret::random()?;
        let x25519_public = CurveSecret::new(&x25519)?.public()?;
        let (kem, key_pair) = suite.kem().generate()?;
        let secret = Self { kind, id: random()?, created, suite, x25519_public, x25519, kem };
        let mut prekey = secret.body(&key_pair.public);
        prekey.extend(owner.sign(account, "prekey", &prekey));
        Ok((secret, prekey))
    }

    pub(crate) fn body(&self, kem_key: &[u8]) -> Vec<u8> {
        let x25519 = curve::encode(&self.x25519_public);
        let created = self.created.to_be_bytes();
        [&[VERSION, self.kind as u8][..], &self.id, &created, &x25519, &[self.suite.into()], kem_key].concat()
    }
}
