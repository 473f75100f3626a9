//! Stock Olm, for peers without pqmatrix.
//!
//! Its payloads are JSON with a Megolm key in `content.session_key`. That field is filled and emptied
//! here, so that the key never becomes a Python string.

use serde_json::Value;
use vodozemac::olm::{Account, OlmMessage, Session, SessionConfig};
use vodozemac::{Curve25519PublicKey, base64_decode};
use zeroize::{Zeroize, Zeroizing};

use crate::at_rest::to_json;
use crate::error::{Error, Result};
use crate::megolm::RoomKey;

const MALFORMED: Error = Error::Malformed("Olm payload");
const KEY_FIELD: &str = "/content/session_key";

/// A decrypted message.
pub struct Opened {
    /// The session's next state.
    pub session: Session,
    /// Whether the message started the session, and so changed the account.
    pub is_new: bool,
    /// The JSON, with an empty `session_key`.
    pub payload: String,
    /// The Megolm key that was there.
    pub room_key: Option<RoomKey>,
}

/// Reads an entry of an event's `ciphertext`.
pub fn decode_message(message_type: usize, body: &str) -> Result<OlmMessage> {
    let bytes = base64_decode(body).map_err(|_| Error::Malformed("Olm message"))?;
    OlmMessage::from_parts(message_type, &bytes).map_err(|_| Error::Malformed("Olm message"))
}

/// Encrypts `payload`, with `room_key` in place of its empty `session_key`.
pub fn encrypt(session: &mut Session, payload: &str, room_key: Option<&RoomKey>) -> Result<OlmMessage> {
    let mut payload: Value = serde_json::from_str(payload).map_err(|_| MALFORMED)?;
    if let Some(key) = room_key {
        *payload.pointer_mut(KEY_FIELD).ok_or(MALFORMED)? = key.to_base64().as_str().into();
    }
    let plaintext = to_json(&payload);
    if let Some(Value::String(text)) = payload.pointer_mut(KEY_FIELD) {
        text.zeroize();
    }
    session.encrypt(&*plaintext?).map_err(|_| Error::NonContributory)
}

/// Decrypts with whichever of `sessions` fits, or starts a session from a pre-key message.
pub fn decrypt(
    account: &mut Account,
    sessions: Vec<Session>,
    sender_key: Curve25519PublicKey,
    message: &OlmMessage,
) -> Result<Opened> {
    for mut session in sessions {
        let is_named = match message {
            OlmMessage::PreKey(prekey) if prekey.session_keys() != session.session_keys() => continue,
            OlmMessage::PreKey(_) => true,
            OlmMessage::Normal(_) => false,
        };
        match session.decrypt(message).map_err(Error::from) {
            Ok(plaintext) => return split_payload(session, false, plaintext),
            Err(error) if is_named || error == Error::Duplicate => return Err(error),
            Err(_) => {}
        }
    }
    let OlmMessage::PreKey(prekey) = message else { return Err(Error::OutOfStep) };
    let created = account
        .create_inbound_session(SessionConfig::version_1(), sender_key, prekey)
        .map_err(|_| Error::OutOfStep)?;
    split_payload(created.session, true, created.plaintext)
}

fn split_payload(session: Session, is_new: bool, plaintext: Vec<u8>) -> Result<Opened> {
    let mut payload: Value = serde_json::from_slice(&Zeroizing::new(plaintext)).map_err(|_| MALFORMED)?;
    let room_key = match payload.pointer_mut(KEY_FIELD) {
        Some(Value::String(text)) => Some(RoomKey::from_base64(&Zeroizing::new(std::mem::take(text)))?),
        _ => None,
    };
    let is_from_owner = payload.get("type").and_then(Value::as_str) == Some("m.room_key");
    if is_from_owner && room_key.as_ref().is_some_and(|key| !key.is_signed()) {
        return Err(Error::Unauthentic("the key in an m.room_key"));
    }
    Ok(Opened { session, is_new, payload: payload.to_string(), room_key })
}
