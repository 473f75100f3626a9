//! Starts vodozemac's Double Ratchet from a PQXDH agreement.
//!
//! vodozemac builds only senders from raw keys. So the responder starts as a sender that never sends,
//! and the initiator takes by hand the step that answers it:
//!
//! ```text
//! SK = key("olm-root"), t_B = key("olm-ratchet")
//! root || chain = HKDF-SHA256(salt = SK, DH(t_A, T_B), "OLM_RATCHET", 64)
//! ```

use vodozemac::Curve25519PublicKey;
use vodozemac::olm::{DecryptionError, Message, OlmMessage, Session, SessionConfig, SessionKeys};

use crate::curve::CurveSecret;
use crate::error::{Error, Result};
use crate::pqxdh::Agreement;
use crate::symmetric::{Secret, hkdf_pair};

fn session(root: &Secret, chain: &Secret, ratchet: &Secret) -> Session {
    // These only fill Olm's pre-key envelope, which is never sent.
    let unused = Curve25519PublicKey::from_bytes([0; 32]);
    let keys = SessionKeys { identity_key: unused, base_key: unused, one_time_key: unused };
    Session::from_root_key_material(
        SessionConfig::version_1(),
        keys,
        *root.expose(),
        *chain.expose(),
        *ratchet.expose(),
    )
}

pub(crate) fn initiator(agreement: &Agreement) -> Result<Session> {
    let their_ratchet = CurveSecret::new(&agreement.key("olm-ratchet")?)?.public()?;
    let our_ratchet = Secret::random()?;
    let shared = CurveSecret::new(&our_ratchet)?.agree(&their_ratchet)?;
    let (root, chain) = hkdf_pair(agreement.key("olm-root")?.expose(), &shared, b"OLM_RATCHET")?;
    Ok(session(&root, &chain, &our_ratchet))
}

/// The session must decrypt before it encrypts.
pub(crate) fn responder(agreement: &Agreement) -> Result<Session> {
    Ok(session(&agreement.key("olm-root")?, &Secret::random()?, &agreement.key("olm-ratchet")?))
}

pub(crate) fn encrypt(session: &mut Session, plaintext: &[u8]) -> Result<Vec<u8>> {
    Ok(match session.encrypt(plaintext).map_err(|_| Error::NonContributory)? {
        OlmMessage::Normal(message) => message.to_bytes(),
        OlmMessage::PreKey(envelope) => envelope.message().to_bytes(),
    })
}

pub(crate) fn decrypt(session: &mut Session, bytes: &[u8]) -> Result<Vec<u8>> {
    let message = Message::from_bytes(bytes).map_err(|_| Error::Malformed("Olm message"))?;
    Ok(session.decrypt(&OlmMessage::Normal(message))?)
}

impl From<DecryptionError> for Error {
    fn from(error: DecryptionError) -> Self {
        match error {
            DecryptionError::MissingMessageKey(_) => Self::Duplicate,
            _ => Self::OutOfStep,
        }
    }
}
