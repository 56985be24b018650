//! Futures, errors and settings between the two languages.

use branchwise_lm::Origin;
use std::panic::AssertUnwindSafe;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use branchwise_input::Table;
use branchwise_task::Grade;
use futures::FutureExt;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::{IntoPyObjectExt, import_exception};
use tokio::runtime::Runtime;
use tokio::sync::oneshot;

import_exception!(branchwise._errors, BranchwiseError);
import_exception!(branchwise._errors, InputError);
import_exception!(branchwise._errors, LoadError);
import_exception!(branchwise._errors, RequestError);
import_exception!(branchwise._errors, EngineError);

static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(Runtime::new);

static SHUT_DOWN: AtomicBool = AtomicBool::new(false);
/// The calls of [`attach`] that are under way.
static ATTACHED: AtomicUsize = AtomicUsize::new(0);

fn shutting_down() -> PyErr {
    BranchwiseError::new_err("Python is shutting down")
}

/// Keeps our threads out of the interpreter from now on. As it exits, it would end one in the midst of
/// Rust code, which aborts the process.
#[pyfunction]
pub(crate) fn shut_down(py: Python<'_>) {
    SHUT_DOWN.store(true, SeqCst);
    let deadline = Instant::now() + Duration::from_secs(1);
    py.detach(|| {
        while ATTACHED.load(SeqCst) > 0 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    });
}

pub(crate) fn runtime() -> PyResult<&'static Runtime> {
    if SHUT_DOWN.load(SeqCst) {
        return Err(shutting_down());
    }
    RUNTIME.as_ref().map_err(|error| BranchwiseError::new_err(format!("cannot start threads: {error}")))
}

/// The exception of a hook or an algorithm, on its way through the search. Its text has its traceback.
#[derive(Debug)]
pub(crate) struct Raised(pub(crate) PyErr);

impl std::fmt::Display for Raised {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let copy = attach(|py| Ok(self.0.clone_ref(py))).unwrap_or_else(|error| error);
        describe(copy).fmt(f)
    }
}

impl std::error::Error for Raised {}

pub(crate) const HELPERS: &str = "branchwise._experiment.entries";

/// An exception as text, with its traceback.
pub(crate) fn describe(error: PyErr) -> branchwise_task::Error {
    let text =
        attach(|py| py.import(HELPERS)?.call_method1("describe", (error.clone_ref(py).into_value(py),))?.extract());
    branchwise_task::Error::Input(text.unwrap_or_else(|_| "a Python exception that cannot be shown".into()))
}

/// The exception for one of our errors. A hook's own exception comes back as it was.
pub(crate) fn raise(error: impl Into<branchwise_task::Error>) -> PyErr {
    use branchwise_lm::Error as ModelError;
    use branchwise_task::Error;
    match error.into() {
        Error::Model(ModelError::Load(message)) => LoadError::new_err(message),
        Error::Model(ModelError::Request(message)) => RequestError::new_err(message),
        Error::Model(other) => EngineError::new_err(other.to_string()),
        Error::Search(branchwise_search::Error::Hook(error)) => error
            .downcast()
            .map_or_else(|other| BranchwiseError::new_err(other.to_string()), |error: Box<Raised>| error.0),
        other => InputError::new_err(other.to_string()),
    }
}

/// Awaits the future of a grade, which gives what `calls.verdict` does.
pub(crate) async fn wait_for_grade(begin: impl FnOnce(Python<'_>) -> PyResult<Py<PyAny>>) -> PyResult<Grade> {
    let (is_right, scores) = wait_for(begin).await?;
    Ok(Grade::scored(is_right, scores))
}

pub(crate) fn from_json<T: serde::de::DeserializeOwned>(text: &str) -> PyResult<T> {
    serde_json::from_str(text).map_err(|error| InputError::new_err(error.to_string()))
}

pub(crate) fn settings_from_json<T: serde::de::DeserializeOwned>(text: &str) -> PyResult<T> {
    branchwise_input::parse_table(&from_json::<Table>(text)?, &[]).map_err(raise)
}

pub(crate) fn to_json(value: impl serde::Serialize) -> PyResult<String> {
    serde_json::to_string(&value).map_err(|error| BranchwiseError::new_err(error.to_string()))
}

/// A done-callback for a Python future.
#[pyclass(frozen)]
struct Signal(Mutex<Option<oneshot::Sender<()>>>);

#[pymethods]
impl Signal {
    fn __call__(&self, _future: &Bound<'_, PyAny>) {
        self.0.lock().take();
    }
}

/// Resolves when the Python future is done, whichever way.
fn when_done(future: &Bound<'_, PyAny>) -> PyResult<oneshot::Receiver<()>> {
    let (sender, receiver) = oneshot::channel();
    future.call_method1("add_done_callback", (Signal(Mutex::new(Some(sender))),))?;
    Ok(receiver)
}

/// Gives the outcome of `work` to a Python future. If Python cancels that first, `work` is dropped.
pub(crate) fn completing<T, W>(future: &Bound<'_, PyAny>, work: W) -> PyResult<impl Future<Output = ()> + use<T, W>>
where
    T: for<'py> IntoPyObject<'py>,
    W: Future<Output = PyResult<T>>,
{
    let cancelled = when_done(future)?;
    let future = future.clone().unbind();
    Ok(async move {
        let outcome = tokio::select! {
            biased;
            _ = cancelled => return,
            outcome = AssertUnwindSafe(work).catch_unwind() => outcome,
        };
        let outcome = outcome.unwrap_or_else(|_| Err(BranchwiseError::new_err("internal error, please report it")));
        // These calls fail only if the future was cancelled meanwhile, and then nobody is waiting.
        let _ = attach(|py| match outcome.and_then(|value| value.into_py_any(py)) {
            Ok(value) => future.call_method1(py, "set_result", (value,)).map(drop),
            Err(error) => future.call_method1(py, "set_exception", (error.into_value(py),)).map(drop),
        });
    })
}

/// Starts `work` on the runtime, to complete a Python future.
pub(crate) fn start<T>(
    future: &Bound<'_, PyAny>,
    work: impl Future<Output = PyResult<T>> + Send + 'static,
) -> PyResult<()>
where
    T: for<'py> IntoPyObject<'py> + Send + 'static,
{
    runtime()?.spawn(completing(future, work)?);
    Ok(())
}

/// Starts work that also blocks, on a thread of its own.
pub(crate) fn start_blocking<T>(
    future: &Bound<'_, PyAny>,
    work: impl Future<Output = PyResult<T>> + Send + 'static,
) -> PyResult<()>
where
    T: for<'py> IntoPyObject<'py> + Send + 'static,
{
    let runtime = runtime()?;
    let work = completing(future, work)?;
    runtime.spawn_blocking(|| runtime.block_on(work));
    Ok(())
}

/// Runs a closure with the interpreter, unless that is shutting down.
pub(crate) fn attach<T>(work: impl FnOnce(Python<'_>) -> PyResult<T>) -> PyResult<T> {
    ATTACHED.fetch_add(1, SeqCst);
    let outcome = if SHUT_DOWN.load(SeqCst) { None } else { Python::try_attach(work) };
    ATTACHED.fetch_sub(1, SeqCst);
    outcome.unwrap_or_else(|| Err(shutting_down()))
}

/// Awaits the Python future that `begin` makes, and cancels it if dropped.
pub(crate) async fn wait_for<T>(begin: impl FnOnce(Python<'_>) -> PyResult<Py<PyAny>>) -> PyResult<T>
where
    T: for<'py> FromPyObjectOwned<'py>,
{
    struct CancelOnDrop(Option<Py<PyAny>>);
    impl Drop for CancelOnDrop {
        fn drop(&mut self) {
            if let Some(future) = self.0.take() {
                let _ = attach(|py| future.call_method0(py, "cancel").map(drop));
            }
        }
    }
    let (done, future, mut guard) = attach(|py| {
        let future = begin(py)?;
        Ok((when_done(future.bind(py))?, future.clone_ref(py), CancelOnDrop(Some(future))))
    })?;
    let _ = done.await;
    attach(|py| {
        guard.0 = None;
        future.into_bound(py).call_method0("result")?.extract().map_err(Into::into)
    })
}

/// Starts a request to a model, which is filed under the node of the hook that makes it.
pub(crate) fn start_from<T>(
    origin: Option<Origin>,
    future: &Bound<'_, PyAny>,
    work: impl Future<Output = PyResult<T>> + Send + 'static,
) -> PyResult<()>
where
    T: for<'py> IntoPyObject<'py> + Send + 'static,
{
    match origin {
        Some(origin) => start(future, origin.of(work)),
        None => start(future, work),
    }
}
