//! Saves a model's replies to a file, and plays them back in tests.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use super::budget::compute_digest;
use super::{LlmError, OnEvent, Reply, Request, StreamEvent};
use crate::data::{DataError, Loader};
use crate::lock::lock;
use crate::machine::ModelUsage;

/// One line of a recording.
#[derive(Serialize, Deserialize)]
struct Line {
    contract: String,
    #[serde(flatten)]
    content: LineContent,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum LineContent {
    Plain {
        /// The digest of the request.
        request: String,
        #[serde(flatten)]
        response: Response,
    },
    /// Of a call that has a secret. It has no digest, from which a short secret could be guessed:
    /// the digest is the ciphertext's associated data.
    Encrypted {
        /// A [`Response`], in hexadecimal. Empty if the engine had no key.
        encrypted: String,
    },
}

#[derive(Serialize, Deserialize)]
struct Response {
    reply: Reply,
    #[serde(default)]
    model_usage: Option<ModelUsage>,
}

/// Identifies a request in a recording.
pub(super) struct RecordingKey<'a> {
    request: &'a Request,
    digest: String,
    /// Has the engine's secret keys.
    loader: Loader,
}

impl<'a> RecordingKey<'a> {
    /// The digest covers `instructions` in place of the request's.
    pub fn new(request: &'a Request, instructions: &str, loader: Loader) -> Self {
        let digest = if request.has_contract() {
            compute_digest(
                [instructions]
                    .into_iter()
                    .chain(request.list_texts().skip(1)),
            )
        } else {
            let input = (&request.messages, &request.tools, &request.tool_choice);
            let json = serde_json::to_string(&input).expect("messages and tools have a JSON form");
            compute_digest([instructions, &json].into_iter())
        };
        Self {
            request,
            digest,
            loader,
        }
    }
}

fn add_path(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| {
        let message = format!("recording {}: {error}", path.display());
        io::Error::new(error.kind(), message)
    }
}

pub(super) struct Recorder(Mutex<File>);

impl Recorder {
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = File::create_new(path).map_err(add_path(path))?;
        Ok(Self(Mutex::new(file)))
    }

    pub fn record(
        &self,
        key: &RecordingKey<'_>,
        reply: &Reply,
        usage: &ModelUsage,
    ) -> io::Result<()> {
        let response = Response {
            reply: Reply {
                usage: Some(usage.usage()),
                ..reply.clone()
            },
            model_usage: Some(usage.clone()),
        };
        let content = if key.request.private {
            let plaintext = serde_json::to_vec(&response)?;
            let encrypted = match key.loader.encrypt(key.digest.as_bytes(), &plaintext) {
                Ok(ciphertext) => hex::encode(ciphertext),
                Err(DataError::NoKey) => String::new(),
                Err(error) => return Err(io::Error::other(error)),
            };
            LineContent::Encrypted { encrypted }
        } else {
            let request = key.digest.clone();
            LineContent::Plain { request, response }
        };
        let contract = key.request.contract.clone();
        let text = serde_json::to_string(&Line { contract, content })? + "\n";
        lock(&self.0).write_all(text.as_bytes())
    }
}

pub(super) struct Player {
    path: PathBuf,
    /// By digest, so that concurrent effects may ask in any order.
    responses: Mutex<HashMap<String, VecDeque<Response>>>,
    ciphertexts: Mutex<Vec<Vec<u8>>>,
}

impl Player {
    pub fn open(path: &Path) -> io::Result<Self> {
        let text = fs::read_to_string(path).map_err(add_path(path))?;
        let (mut responses, mut ciphertexts) = (HashMap::<_, VecDeque<_>>::new(), Vec::new());
        let lines = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
        for line in lines.into_iter::<Line>() {
            match line
                .map_err(io::Error::from)
                .map_err(add_path(path))?
                .content
            {
                LineContent::Plain { request, response } => {
                    responses.entry(request).or_default().push_back(response);
                }
                LineContent::Encrypted { encrypted } => {
                    let ciphertext = hex::decode(encrypted).map_err(io::Error::other);
                    ciphertexts.push(ciphertext.map_err(add_path(path))?);
                }
            }
        }
        Ok(Self {
            path: path.to_owned(),
            responses: Mutex::new(responses),
            ciphertexts: Mutex::new(ciphertexts),
        })
    }

    pub fn play(&self, key: &RecordingKey<'_>, on_event: OnEvent<'_>) -> Reply {
        let Some(response) = self.take_plain(key).or_else(|| self.take_encrypted(key)) else {
            let hint = if key.request.private {
                "; a call that has a secret needs the same secret key to record and to play back"
            } else {
                ""
            };
            return Reply::from(LlmError::setup(format!(
                "{} has no reply left for this request for `{}`: if the prompt changed, record again{hint}",
                self.path.display(),
                key.request.contract
            )));
        };
        if let Some(usage) = &response.model_usage {
            on_event(StreamEvent::Usage(usage));
        }
        (response.reply).emit_text(&|text| on_event(StreamEvent::Text(text)))
    }

    fn take_plain(&self, key: &RecordingKey<'_>) -> Option<Response> {
        lock(&self.responses).get_mut(&key.digest)?.pop_front()
    }

    fn take_encrypted(&self, key: &RecordingKey<'_>) -> Option<Response> {
        let mut ciphertexts = lock(&self.ciphertexts);
        let (index, plaintext) = ciphertexts.iter().enumerate().find_map(|(index, bytes)| {
            Some((
                index,
                key.loader.decrypt(key.digest.as_bytes(), bytes).ok()?,
            ))
        })?;
        ciphertexts.remove(index);
        serde_json::from_slice(&plaintext).ok()
    }
}
