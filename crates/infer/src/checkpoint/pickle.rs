//! Where the tensors of a `.bin` file lie. It is a zip archive with a pickle, which is a program for Python's stack machine.
//!
//! This follows only the instructions that `torch.save` writes for a dictionary of tensors, and calls nothing.

use std::collections::HashMap;
use std::io::Cursor;
use std::ops::Range;
use std::rc::Rc;

use tch::Kind;

use super::place::Place;

type Result<T> = std::result::Result<T, String>;

const DAMAGED: &str = "the file is damaged or was cut off";
/// A tensor's arguments are tuples in tuples.
const MOST_DEPTH: usize = 8;

#[derive(Clone)]
enum Object {
    /// Whatever has no bearing on the tensors.
    Other,
    Number(i64),
    Text(Rc<str>),
    /// The module and the name of a function or a class.
    Global(Rc<str>),
    /// Its items, and how deep they nest.
    Tuple(Rc<[Object]>, usize),
    /// The arguments from which a tensor would be rebuilt.
    Tensor(Rc<[Object]>, usize),
}

pub(super) fn places(file: &[u8]) -> Result<Vec<(String, Place)>> {
    let mut zip = zip::ZipArchive::new(Cursor::new(file))
        .map_err(|_| format!("{DAMAGED}, or is from before torch 1.6: save the model again with transformers"))?;
    let mut members: HashMap<String, Range<usize>> = HashMap::new();
    for index in 0..zip.len() {
        let member = zip.by_index_raw(index).map_err(|_| DAMAGED)?;
        let bytes = member.data_start() as usize..member.data_start().saturating_add(member.size()) as usize;
        if member.compression() != zip::CompressionMethod::Stored || bytes.end > file.len() {
            return Err(DAMAGED.into());
        }
        members.insert(member.name().split_once('/').map_or("", |parts| parts.1).into(), bytes);
    }
    let program = &file[members.get("data.pkl").ok_or(DAMAGED)?.clone()];
    let place = |(name, arguments): (Rc<str>, Rc<[Object]>)| {
        Ok((name.to_string(), place(&arguments, &members).ok_or(DAMAGED)?))
    };
    Machine { program, ..Machine::default() }.run()?.into_iter().map(place).collect()
}

fn place(arguments: &[Object], members: &HashMap<String, Range<usize>>) -> Option<Place> {
    let [Object::Tuple(storage, _), Object::Number(offset), Object::Tuple(shape, _), Object::Tuple(strides, _), ..] =
        arguments
    else {
        return None;
    };
    let [_, Object::Global(class), Object::Text(key), ..] = &storage[..] else { return None };
    let numbers = |items: &[Object]| -> Option<Vec<i64>> {
        items.iter().map(|item| if let Object::Number(number @ 0..) = item { Some(*number) } else { None }).collect()
    };
    let shape = numbers(shape)?;
    let strides = numbers(strides)?;
    let kind = match &**class {
        "torch FloatStorage" => Ok(Kind::Float),
        "torch BFloat16Storage" => Ok(Kind::BFloat16),
        "torch HalfStorage" => Ok(Kind::Half),
        other => Err(other.to_owned()),
    };
    let member = members.get(&format!("data/{key}"))?;
    let size = kind.as_ref().map_or(1, |kind| kind.elt_size_in_bytes());
    let last = shape
        .iter()
        .zip(&strides)
        .try_fold(0i64, |sum, (size, stride)| sum.checked_add((size - 1).checked_mul(*stride)?))?;
    let count = if shape.contains(&0) { 0 } else { usize::try_from(last).ok()? + 1 };
    let start = usize::try_from(*offset).ok()?.checked_mul(size)?.checked_add(member.start)?;
    let end = count.checked_mul(size)?.checked_add(start).filter(|&end| end <= member.end)?;
    Some(Place { kind, shape, strides: Some(strides), bytes: start..end })
}

#[derive(Default)]
struct Machine<'a> {
    program: &'a [u8],
    stack: Vec<Object>,
    marks: Vec<usize>,
    memo: HashMap<i64, Object>,
    /// Every tensor that was put into a dictionary, under its key.
    tensors: Vec<Named>,
}

/// A tensor's name, and the arguments that would rebuild it.
type Named = (Rc<str>, Rc<[Object]>);

impl<'a> Machine<'a> {
    fn run(mut self) -> Result<Vec<Named>> {
        loop {
            let code = self.bytes(1)?[0];
            let pushed = match code {
                b'.' => return Ok(self.tensors),
                b'N' | b'}' | b']' | 0x88 | 0x89 => Object::Other,
                b'K' => Object::Number(self.number(1)?),
                b'M' => Object::Number(self.number(2)?),
                b'J' => Object::Number((self.number(4)? as i32).into()),
                0x8a => self.number(1).and_then(|length| self.number(length.min(8) as usize)).map(Object::Number)?,
                b'X' | 0x8c => {
                    let length = self.number(if code == b'X' { 4 } else { 1 })?;
                    Object::Text(String::from_utf8_lossy(self.bytes(length as usize)?).into())
                }
                b'c' => Object::Global(format!("{} {}", self.line()?, self.line()?).into()),
                b')' => self.tuple(self.stack.len())?,
                0x85..=0x87 => self.tuple(self.stack.len().checked_sub(usize::from(code - 0x84)).ok_or(DAMAGED)?)?,
                b't' => self.marks.pop().ok_or(DAMAGED.into()).and_then(|mark| self.tuple(mark))?,
                b'h' | b'j' => {
                    let key = self.number(if code == b'h' { 1 } else { 4 })?;
                    self.memo.get(&key).ok_or(DAMAGED)?.clone()
                }
                b'R' => self.call()?,
                _ => {
                    self.run_without_result(code)?;
                    continue;
                }
            };
            self.stack.push(pushed);
        }
    }

    fn run_without_result(&mut self, code: u8) -> Result<()> {
        match code {
            // The protocol's number, and a reference to a storage, whose tuple stays as it is.
            0x80 => drop(self.bytes(1)?),
            b'Q' => {}
            b'(' => self.marks.push(self.stack.len()),
            b'q' | b'r' => {
                let key = self.number(if code == b'q' { 1 } else { 4 })?;
                self.memo.insert(key, self.stack.last().ok_or(DAMAGED)?.clone());
            }
            b'b' => drop(self.stack.pop()),
            b's' | b'u' => {
                let first = if code == b's' { self.stack.len().checked_sub(2) } else { self.marks.pop() };
                for item in self.take_from(first.ok_or(DAMAGED)?)?.chunks(2) {
                    if let [Object::Text(name), Object::Tensor(arguments, _)] = item {
                        self.tensors.push((name.clone(), arguments.clone()));
                    }
                }
            }
            other => {
                return Err(format!("its pickle has the instruction {other:#04x}, which plain weights do not need"));
            }
        }
        Ok(())
    }

    /// What a call would give.
    fn call(&mut self) -> Result<Object> {
        let (Some(Object::Tuple(arguments, depth)), Some(Object::Global(function))) =
            (self.stack.pop(), self.stack.pop())
        else {
            return Err(DAMAGED.into());
        };
        match &*function {
            "collections OrderedDict" => Ok(Object::Other),
            "torch._utils _rebuild_tensor_v2" => Ok(Object::Tensor(arguments, depth)),
            "torch._utils _rebuild_parameter" => arguments.first().cloned().ok_or(DAMAGED.into()),
            other => Err(format!("it would run `{}`, and only plain weights are read", other.replace(' ', "."))),
        }
    }

    fn tuple(&mut self, first: usize) -> Result<Object> {
        let items = self.take_from(first)?;
        let depth =
            |item: &Object| if let Object::Tuple(_, depth) | Object::Tensor(_, depth) = item { *depth } else { 0 };
        let depth = items.iter().map(depth).max().unwrap_or(0) + 1;
        if depth > MOST_DEPTH { Err(DAMAGED.into()) } else { Ok(Object::Tuple(items.into(), depth)) }
    }

    fn take_from(&mut self, first: usize) -> Result<Vec<Object>> {
        if first > self.stack.len() { Err(DAMAGED.into()) } else { Ok(self.stack.split_off(first)) }
    }

    fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.program.split_off(..count).ok_or(DAMAGED.into())
    }

    fn number(&mut self, bytes: usize) -> Result<i64> {
        Ok(self.bytes(bytes)?.iter().rev().fold(0, |number, &byte| number << 8 | i64::from(byte)))
    }

    fn line(&mut self) -> Result<String> {
        let length = self.program.iter().position(|&byte| byte == b'\n').ok_or(DAMAGED)?;
        Ok(String::from_utf8_lossy(&self.bytes(length + 1)?[..length]).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn no_program_makes_it_panic(program in proptest::collection::vec(prop::sample::select(&b"NKMJXc)t(hqrRQbsu.\n\x01\x85\x86\x8a"[..]), 0..40)) {
            let tensors = Machine { program: &program, ..Machine::default() }.run();
            prop_assert!(tensors.map_or(true, |tensors| tensors.is_empty()));
        }
    }
}
