//! Which key a server is given. The default key is for one host, so that no provider gets another's.

use std::collections::{BTreeMap, BTreeSet};

use branchwise_lm::{Error, Result};
use parking_lot::Mutex;
use reqwest::Url;

use crate::ServerSettings;

/// The environment variable that holds the default key.
pub const KEY_VARIABLE: &str = "BRANCHWISE_API_KEY";

/// The key in an environment variable, if it has one.
pub fn key_in(variable: &str) -> Option<String> {
    std::env::var(variable).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty())
}

fn host_of(settings: &ServerSettings) -> String {
    Url::parse(settings.url.trim()).ok().and_then(|url| url.host_str().map(str::to_owned)).unwrap_or_default()
}

/// A server that names no variable gets the default key, unless this process has given that to another host.
pub(crate) fn key_for(settings: &ServerSettings) -> Result<Option<String>> {
    static HOST_BY_KEY: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());
    let variable = settings.key_variable.as_deref();
    let key = match (variable, key_in(variable.unwrap_or(KEY_VARIABLE))) {
        (Some(""), _) | (None, None) => return Ok(None),
        (Some(_), None) => {
            return Err(Error::Load("key_variable must be the name of an environment variable that is set".into()));
        }
        (_, Some(key)) => key,
    };
    let host = host_of(settings);
    let is_its_own = *HOST_BY_KEY.lock().entry(key.clone()).or_insert_with(|| host.clone()) == host;
    Ok((is_its_own || variable.is_some()).then_some(key))
}

/// Settles which of several models, each with its replicas, get the default key. Fails if that is not clear.
pub fn assign_default_key(models: &mut [&mut Vec<ServerSettings>]) -> Result<()> {
    if key_in(KEY_VARIABLE).is_none() {
        return Ok(());
    }
    let is_named = models.iter().any(|replicas| replicas[0].key_variable.as_deref() == Some(KEY_VARIABLE));
    let mut unnamed: Vec<_> = models.iter_mut().filter(|replicas| replicas[0].key_variable.is_none()).collect();
    let hosts: BTreeSet<BTreeSet<_>> = unnamed.iter().map(|replicas| replicas.iter().map(host_of).collect()).collect();
    if hosts.len() > 1 && !is_named {
        let hosts = Vec::from_iter(hosts.into_iter().flatten()).join(" and ");
        return Err(Error::Load(format!(
            "{KEY_VARIABLE} is set, and the models are on several hosts ({hosts}): give the one that it is for \
             `key_variable = \"{KEY_VARIABLE}\"`"
        )));
    }
    for server in unnamed.iter_mut().flat_map(|replicas| replicas.iter_mut()) {
        server.key_variable = Some(if is_named { "" } else { KEY_VARIABLE }.into());
    }
    Ok(())
}
