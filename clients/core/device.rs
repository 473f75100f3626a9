//! Who a device is. The descriptor enters every signature and key derivation that concerns the device.
//!
//! ```text
//! pq_identity = version || x25519[32] || H("ml-dsa-65", ML-DSA-65 public key)[32]
//! descriptor  = var(user id) || var(device id) || ed25519[32] || curve25519[32] || pq_identity
//! fingerprint = H("device", descriptor)
//! digest      = fingerprint[..8]
//! ```

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use vodozemac::olm::Account;
use vodozemac::{Curve25519PublicKey, Ed25519PublicKey, Ed25519Signature};

use crate::curve::{CurvePublic, CurveSecret};
use crate::encoding::{Reader, VERSION, var};
use crate::error::{Error, Result};
use crate::signing::{self, SigningKey};
use crate::symmetric::{Secret, hash, label, truncate};

/// A short name for a device in rosters and message headers.
pub type Digest = [u8; 8];

/// A post-quantum device's names and public keys: a view of its descriptor.
#[derive(Clone, Copy)]
pub struct Device<'a> {
    /// The encoding that all other fields come from.
    pub descriptor: &'a [u8],
    /// The Matrix user.
    pub user_id: &'a str,
    /// The Matrix device.
    pub device_id: &'a str,
    /// The root of trust.
    pub ed25519: [u8; 32],
    /// The identity key of classical Olm.
    pub curve25519: [u8; 32],
    /// The field that pqmatrix adds to the device keys.
    pub pq_identity: &'a [u8],
    pub(crate) x25519: CurvePublic,
    pub(crate) ml_dsa_hash: [u8; 32],
}

impl<'a> Device<'a> {
    /// Builds a descriptor from the fields of signed device keys.
    pub fn describe(
        user_id: &str,
        device_id: &str,
        ed25519: &Ed25519PublicKey,
        curve25519: &Curve25519PublicKey,
        pq_identity: &[u8],
    ) -> Result<Vec<u8>> {
        let (user_id, device_id) = (var(user_id.as_bytes())?, var(device_id.as_bytes())?);
        let descriptor =
            [&user_id, &device_id, &ed25519.as_bytes()[..], curve25519.as_bytes(), pq_identity].concat();
        Device::decode(&descriptor)?;
        Ok(descriptor)
    }

    /// Reads a descriptor.
    pub fn decode(descriptor: &'a [u8]) -> Result<Self> {
        let mut reader = Reader::new(descriptor, "device descriptor");
        let (user_id, device_id) = (reader.name()?, reader.name()?);
        let (ed25519, curve25519) = (reader.array()?, reader.array()?);
        let pq_identity = reader.rest();
        let mut reader = Reader::new(pq_identity, "post-quantum identity");
        reader.version()?;
        let x25519 = reader.array()?;
        let ml_dsa_hash = reader.array()?;
        reader.finish()?;
        Ok(Self { descriptor, user_id, device_id, ed25519, curve25519, pq_identity, x25519, ml_dsa_hash })
    }

    /// The device's short name.
    pub fn digest(&self) -> Digest {
        truncate(&self.fingerprint())
    }

    /// Covers both names and all four identity keys.
    pub fn fingerprint(&self) -> [u8; 32] {
        hash("device", &[self.descriptor])
    }

    pub(crate) fn verify(&self, purpose: &'static str, body: &[u8], signature: &[u8]) -> Result<()> {
        let key = Ed25519PublicKey::from_slice(&self.ed25519).map_err(|_| Error::Malformed("Ed25519 key"))?;
        let signature = Ed25519Signature::from_slice(signature).map_err(|_| Error::Malformed("signature"))?;
        key.verify(&self.signed_bytes(purpose, body), &signature).map_err(|_| Error::Unauthentic(purpose))
    }

    pub(crate) fn sign(&self, account: &Account, purpose: &str, body: &[u8]) -> [u8; 64] {
        account.sign(self.signed_bytes(purpose, body)).to_bytes()
    }

    pub(crate) fn signed_bytes(&self, purpose: &str, body: &[u8]) -> Vec<u8> {
        [&label(purpose), self.descriptor, body].concat()
    }
}

/// Our own long-term post-quantum secrets. The Ed25519 secret stays in the Olm account.
#[derive(Serialize, Deserialize)]
pub struct Identity {
    descriptor: Vec<u8>,
    /// Lets a peer check the descriptor after the server has forgotten this device.
    pub(crate) self_signature: Vec<u8>,
    x25519: Secret,
    #[serde(skip)]
    loaded_x25519: OnceLock<Result<CurveSecret>>,
    pub(crate) ml_dsa_seed: Secret,
}

impl Identity {
    /// Makes the post-quantum identity that goes with an Olm account.
    pub fn generate(account: &Account, user_id: &str, device_id: &str) -> Result<Self> {
        let (x25519, ml_dsa_seed) = (Secret::random()?, Secret::random()?);
        let ml_dsa_hash = signing::key_hash(SigningKey::new(&ml_dsa_seed)?.public());
        let pq_identity = [&[VERSION][..], &CurveSecret::new(&x25519)?.public()?, &ml_dsa_hash].concat();
        let descriptor = Device::describe(
            user_id,
            device_id,
            &account.ed25519_key(),
            &account.curve25519_key(),
            &pq_identity,
        )?;
        let self_signature = Device::decode(&descriptor)?.sign(account, "identity", &[]).to_vec();
        Ok(Self { descriptor, self_signature, x25519, loaded_x25519: OnceLock::new(), ml_dsa_seed })
    }

    /// Kept, since loading a secret computes its public key.
    pub(crate) fn agreement_key(&self) -> Result<&CurveSecret> {
        self.loaded_x25519.get_or_init(|| CurveSecret::new(&self.x25519)).as_ref().map_err(|_| Error::Library)
    }

    /// The public half.
    pub fn device(&self) -> Result<Device<'_>> {
        Device::decode(&self.descriptor)
    }
}
