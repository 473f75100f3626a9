//! A device's ML-DSA-65 key, which only `authenticated` rooms use. A descriptor commits to the key by its hash.
//!
//! ```text
//! PQSign(D, p, x)   = ML-DSA-65 signature of label(p) || descriptor(D) || x, with an empty context
//! endorsement(p, x) = public key[1952] || PQSign(D, p, x)[3309]
//! attestation       = version || endorsement("prekeys", hashes) || hashes
//! event signature   = PQSign(D, "event", var(room id) || var(session id) || ciphertext)
//! ```

use aws_lc_rs::signature::{KeyPair, ML_DSA_65, ML_DSA_65_SIGNING, PqdsaKeyPair, UnparsedPublicKey};

use crate::device::{Device, Identity};
use crate::encoding::{Reader, VERSION, var};
use crate::error::{Error, Result};
use crate::symmetric::{Secret, hash};

const KEY_LENGTH: usize = 1952;
const SIGNATURE_LENGTH: usize = 3309;

pub(crate) fn key_hash(key: &[u8]) -> [u8; 32] {
    hash("ml-dsa-65", &[key])
}

pub(crate) struct SigningKey(PqdsaKeyPair);

impl SigningKey {
    pub(crate) fn new(seed: &Secret) -> Result<Self> {
        Ok(Self(PqdsaKeyPair::from_seed(&ML_DSA_65_SIGNING, seed.expose())?))
    }

    pub(crate) fn public(&self) -> &[u8] {
        self.0.public_key().as_ref()
    }

    pub(crate) fn sign(&self, owner: &Device, purpose: &str, body: &[u8]) -> Result<Vec<u8>> {
        let mut signature = vec![0; SIGNATURE_LENGTH];
        self.0.sign(&owner.signed_bytes(purpose, body), &mut signature)?;
        Ok(signature)
    }
}

/// A device together with the ML-DSA key that its descriptor commits to.
pub struct Signer<'a> {
    device: Device<'a>,
    key: &'a [u8],
}

impl<'a> Signer<'a> {
    /// Checks the commitment.
    pub fn new(device: Device<'a>, key: &'a [u8]) -> Result<Self> {
        if key.len() != KEY_LENGTH || key_hash(key) != device.ml_dsa_hash {
            return Err(Error::Unauthentic("ML-DSA key"));
        }
        Ok(Self { device, key })
    }

    /// Checks the signature of a room event.
    pub fn verify_event(&self, event: &Event, signature: &[u8]) -> Result<()> {
        self.verify("event", &event.encode()?, signature)
    }

    fn verify(&self, purpose: &'static str, body: &[u8], signature: &[u8]) -> Result<()> {
        UnparsedPublicKey::new(&ML_DSA_65, self.key)
            .verify(&self.device.signed_bytes(purpose, body), signature)
            .map_err(|_| Error::Unauthentic(purpose))
    }
}

/// A signature that brings its key along.
pub struct Endorsement<'a> {
    /// The ML-DSA key, not yet checked.
    pub key: &'a [u8],
    signature: &'a [u8],
}

impl<'a> Endorsement<'a> {
    pub(crate) fn read(reader: &mut Reader<'a>) -> Result<Self> {
        Ok(Self { key: reader.take(KEY_LENGTH)?, signature: reader.take(SIGNATURE_LENGTH)? })
    }

    pub(crate) fn verify(&self, device: &Device, purpose: &'static str, body: &[u8]) -> Result<()> {
        Signer::new(*device, self.key)?.verify(purpose, body, self.signature)
    }

    /// For a key that is not the device's. The caller must find out whose it is.
    pub(crate) fn verify_by_any_key(
        &self,
        device: &Device,
        purpose: &'static str,
        body: &[u8],
    ) -> Result<()> {
        Signer { device: *device, key: self.key }.verify(purpose, body, self.signature)
    }
}

/// What the signature of a room event covers.
pub struct Event<'a> {
    /// The room that it was sent to.
    pub room_id: &'a str,
    /// Its Megolm session.
    pub session_id: &'a str,
    /// In base64, exactly as the event spells it.
    pub ciphertext: &'a str,
}

impl Event<'_> {
    fn encode(&self) -> Result<Vec<u8>> {
        let (room_id, session_id) = (var(self.room_id.as_bytes())?, var(self.session_id.as_bytes())?);
        Ok([&room_id, &session_id, self.ciphertext.as_bytes()].concat())
    }
}

/// Returns the owner's ML-DSA key, and the hashes of the prekeys that it vouches for.
pub fn verify_attestation<'a>(bytes: &'a [u8], owner: &Device) -> Result<(&'a [u8], &'a [u8])> {
    let mut reader = Reader::new(bytes, "attestation");
    reader.version()?;
    let endorsement = Endorsement::read(&mut reader)?;
    let hashes = reader.rest();
    endorsement.verify(owner, "prekeys", hashes)?;
    Ok((endorsement.key, hashes))
}

impl Identity {
    /// Our ML-DSA public key.
    pub fn signing_key(&self) -> Result<Vec<u8>> {
        Ok(SigningKey::new(&self.ml_dsa_seed)?.public().to_vec())
    }

    /// Vouches for a batch of prekeys with one signature.
    pub fn attest(&self, hashes: &[u8]) -> Result<Vec<u8>> {
        Ok([&[VERSION][..], &self.endorse("prekeys", hashes)?, hashes].concat())
    }

    /// Signs a room event.
    pub fn sign_event(&self, event: &Event) -> Result<Vec<u8>> {
        SigningKey::new(&self.ml_dsa_seed)?.sign(&self.device()?, "event", &event.encode()?)
    }

    pub(crate) fn endorse(&self, purpose: &str, body: &[u8]) -> Result<Vec<u8>> {
        let key = SigningKey::new(&self.ml_dsa_seed)?;
        Ok([key.public(), &key.sign(&self.device()?, purpose, body)?].concat())
    }
}
