//! A configuration, given as a file's path or as a dict with the file's structure.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyList, PyString, PyTuple};
use ratezone::{Config, Error, ErrorKind};
use toml::{Table, Value};

use crate::arguments::text;
use crate::bytecode;
use crate::error::{raise, wrong_type};

/// No setting is nested this deep, and a dict that holds itself must not overflow the stack.
const MAX_DEPTH: usize = 16;

pub(crate) enum Source {
    File(PathBuf),
    Dict(Table),
}

impl Source {
    pub(crate) fn read(config: &Bound<'_, PyAny>) -> PyResult<Self> {
        if is_mapping(config) {
            return table(config, "config", 0).map(Self::Dict);
        }
        let rule = "config must be the path of a TOML file or a dict";
        let path = bytecode::path(config).map_err(|_| wrong_type(rule, config))?;
        if path.as_os_str().as_encoded_bytes().contains(&b'\n') {
            return Err(fault(format!("{rule}, not TOML text; pass tomllib.loads(text)")));
        }
        Ok(Self::File(path))
    }

    pub(crate) fn load(&self) -> ratezone::Result<Config> {
        match self {
            Self::File(path) => Config::load(path),
            Self::Dict(settings) => Config::parse(&settings.to_string()).map_err(without_line),
        }
    }
}

/// The line of an error in a dict is one of text that the caller never saw.
fn without_line(error: Error) -> Error {
    let place = error.message().strip_prefix("config:");
    match place.map(|rest| rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == ':')) {
        Some(rest) => Error::new(error.kind(), format!("config:{rest}")),
        None => error,
    }
}

fn fault(message: String) -> PyErr {
    raise(Error::new(ErrorKind::Config, message))
}

/// Asking `collections.abc.Mapping` would run bytecode.
fn is_mapping(value: &Bound<'_, PyAny>) -> bool {
    ["items", "__getitem__"].iter().all(|name| value.get_type().hasattr(name).unwrap_or(false))
}

/// A setting of `None` is left out.
fn table(settings: &Bound<'_, PyAny>, place: &str, depth: usize) -> PyResult<Table> {
    let mut table = Table::new();
    for item in bytecode::items(settings)? {
        let (name, setting): (Bound<'_, PyAny>, Bound<'_, PyAny>) = item.extract()?;
        let name = text(&format!("a key of {place}"), &name)?;
        if !setting.is_none() {
            table.insert(name.into(), value(&setting, &format!("{place}[{name:?}]"), depth + 1)?);
        }
    }
    Ok(table)
}

fn value(setting: &Bound<'_, PyAny>, place: &str, depth: usize) -> PyResult<Value> {
    if depth > MAX_DEPTH {
        return Err(fault(format!("{place} is nested too deeply; does it hold itself?")));
    }
    if is_mapping(setting) {
        table(setting, place, depth).map(Value::Table)
    } else if setting.is_instance_of::<PyList>() || setting.is_instance_of::<PyTuple>() {
        let item = |item: PyResult<_>| value(&item?, place, depth + 1);
        setting.try_iter()?.map(item).collect::<PyResult<_>>().map(Value::Array)
    } else if setting.is_instance_of::<PyBool>() {
        setting.extract().map(Value::Boolean)
    } else if setting.is_instance_of::<PyInt>() {
        let too_large = |_| fault(format!("{place} is out of range; the most is {}", i64::MAX));
        setting.extract().map(Value::Integer).map_err(too_large)
    } else if setting.is_instance_of::<PyFloat>() {
        setting.extract().map(Value::Float)
    } else if setting.is_instance_of::<PyString>() {
        setting.extract().map(Value::String)
    } else if let Ok(path) = bytecode::path(setting) {
        Ok(Value::String(path.to_string_lossy().into()))
    } else {
        Err(wrong_type(&format!("{place} must be a str, int, bool, path, list or dict"), setting))
    }
}
