//! The seam for algorithms: how one gets its name and its keys.

use std::sync::Arc;

use branchwise_input::{Table, parse_table, to_table};
use serde::de::DeserializeOwned;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::{Error, OPTIONAL_KEYS, Search, Traits};

type Build = dyn Fn(&Table) -> Result<Arc<dyn Search>, Error> + Send + Sync;

/// An algorithm under its name, with its own keys and their defaults.
#[derive(Clone)]
pub struct Algorithm {
    name: String,
    traits: Traits,
    keys: Table,
    build: Arc<Build>,
}

impl Algorithm {
    /// An algorithm whose fields are its keys. This value gives their defaults.
    pub fn new<S: Search + Serialize + DeserializeOwned + 'static>(name: &str, defaults: S) -> Self {
        Self::built_by(name, defaults.traits(), to_table(&defaults), |keys| Ok(Arc::new(parse_table::<S>(keys, &[])?)))
    }

    /// An algorithm with no keys of its own.
    pub fn without_keys(name: &str, search: impl Search + 'static) -> Self {
        let search = Arc::new(search);
        Self::built_by(name, search.traits(), Table::new(), move |_| Ok(search.clone()))
    }

    /// An algorithm that a function makes from the values of these keys. One that has the name of a field of
    /// the shared settings is that setting, with another default.
    pub fn built_by(
        name: &str,
        traits: Traits,
        keys: Table,
        build: impl Fn(&Table) -> Result<Arc<dyn Search>, Error> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), traits, keys, build: Arc::new(build) }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What the tree must know of it.
    pub fn traits(&self) -> Traits {
        self.traits
    }

    /// The keys that it declares, with their defaults.
    pub fn keys(&self) -> &Table {
        &self.keys
    }

    /// Whether it has a use for a key. It has for any that is not among the [`OPTIONAL_KEYS`].
    pub fn uses(&self, key: &str) -> bool {
        !OPTIONAL_KEYS.contains(&key) || self.traits.keys.contains(&key) || self.keys.contains_key(key)
    }

    /// Makes it from the values of its keys.
    pub fn build(&self, keys: &Table) -> Result<Arc<dyn Search>, Error> {
        (self.build)(keys)
    }
}

impl PartialEq for Algorithm {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl std::fmt::Debug for Algorithm {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

/// As the key `algorithm` of a table.
impl Serialize for Algorithm {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut table = serializer.serialize_map(Some(1))?;
        table.serialize_entry("algorithm", &self.name)?;
        table.end()
    }
}
