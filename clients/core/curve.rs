//! X25519. In signed and hashed data a public key is `0x00 || key`; no KEM suite has the id 0.

use aws_lc_rs::agreement::{PrivateKey, UnparsedPublicKey, X25519, agree};

use crate::encoding::Reader;
use crate::error::{Error, Result};
use crate::symmetric::Secret;

const CURVE_TAG: u8 = 0;

pub(crate) type CurvePublic = [u8; 32];

pub(crate) fn encode(key: &CurvePublic) -> Vec<u8> {
    [&[CURVE_TAG], key.as_slice()].concat()
}

pub(crate) fn read(reader: &mut Reader) -> Result<CurvePublic> {
    reader.constant(CURVE_TAG, "curve")?;
    reader.array()
}

pub(crate) struct CurveSecret(PrivateKey);

impl CurveSecret {
    pub(crate) fn new(secret: &Secret) -> Result<Self> {
        Ok(Self(PrivateKey::from_private_key(&X25519, secret.expose())?))
    }

    pub(crate) fn public(&self) -> Result<CurvePublic> {
        self.0.compute_public_key()?.as_ref().try_into().map_err(|_| Error::Library)
    }

    /// AWS-LC refuses the all-zero result that a low-order point gives.
    pub(crate) fn agree(&self, their_key: &CurvePublic) -> Result<Secret> {
        agree(&self.0, UnparsedPublicKey::new(&X25519, their_key), Error::NonContributory, Secret::from_slice)
    }
}
