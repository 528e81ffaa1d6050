//! Turns one template into both the text and the named fields of a register.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::Result;

/// Fields by name, in registers by name.
pub(super) type Registers = BTreeMap<String, BTreeMap<String, Value>>;

/// Fills in a template of [`Writer::put`] with values of any type.
macro_rules! put {
    ($out:expr, $template:expr $(, $value:expr)* $(,)?) => {{
        let values = vec![$(serde_json::Value::from($value)),*];
        $out.put($template, values)
    }};
}
pub(super) use put;

/// The contents of a register.
#[derive(Clone, Copy)]
pub(super) struct Bits(pub u32);

impl Bits {
    pub fn has(self, bit: u32) -> bool {
        self.0 >> bit & 1 != 0
    }

    /// Bits `high` down to `low`, as the specification writes them.
    pub fn get(self, high: u32, low: u32) -> u32 {
        self.0 >> low & u32::MAX >> (31 - (high - low))
    }

    /// The meaning of a code. An empty name, or none, stands for `reserved`.
    pub fn name(
        self,
        high: u32,
        low: u32,
        names: &[&'static str],
        reserved: &'static str,
    ) -> &'static str {
        let name = names.get(self.get(high, low) as usize).filter(|name| !name.is_empty());
        name.copied().unwrap_or(reserved)
    }
}

/// What decides, beside its type, which fields a function has.
#[derive(Clone, Copy, Default)]
pub(super) struct Traits {
    pub has_memory_bar: bool,
    /// Of the functions below a link, only the first controls it.
    pub is_first: bool,
}

/// Decodes the header or one capability.
pub(super) struct Writer<'a> {
    read: &'a mut dyn FnMut(u16) -> Result<u32>,
    base: u16,
    pub traits: Traits,
    text: String,
    registers: Registers,
    current: (String, Bits),
}

impl<'a> Writer<'a> {
    pub fn new(read: &'a mut dyn FnMut(u16) -> Result<u32>, base: u16) -> Self {
        let current = (String::new(), Bits(0));
        Self {
            read,
            base,
            traits: Traits::default(),
            text: String::new(),
            registers: Registers::new(),
            current,
        }
    }

    /// From `offset` in the capability to the end of its dword. Beyond config space it is zero.
    pub fn read(&mut self, offset: u16) -> Result<Bits> {
        let at = self.base + offset;
        let dword = if at < 0x1000 { (self.read)(at & !3)? } else { 0 };
        Ok(Bits(dword >> (8 * (at & 3))))
    }

    /// Reads the register that the next templates are about.
    pub fn register(&mut self, name: &str, offset: u16) -> Result<Bits> {
        let bits = self.read(offset)?;
        self.current = (name.into(), bits);
        Ok(bits)
    }

    pub fn text(&mut self, text: &str) {
        self.text += text;
    }

    /// In `template`, `Name@5` is bit 5 of the register, which shows as `Name+` or `Name-`,
    /// and `{Name}` is the next of `values`.
    pub fn put(&mut self, mut template: &str, values: Vec<Value>) {
        let mut values = values.into_iter();
        while let Some(at) = template.find(['@', '{']) {
            let (before, rest) = (&template[..at], &template[at + 1..]);
            self.text += before;
            if template[at..].starts_with('@') {
                template = rest.trim_start_matches(|c: char| c.is_ascii_digit());
                let bit = rest[..rest.len() - template.len()].parse().expect("a bit follows @");
                let is_set = self.current.1.has(bit);
                self.text.push(if is_set { '+' } else { '-' });
                self.field(before.rsplit([' ', '\t', ',', '(']).next().unwrap_or(before), is_set);
            } else {
                let name;
                (name, template) = rest.split_once('}').expect("braces come in pairs");
                let value = values.next().expect("each name has a value");
                self.text += &value.as_str().map_or_else(|| value.to_string(), String::from);
                self.field(name, value);
            }
        }
        self.text += template;
    }

    /// A field that the text shows in another way, or not at all.
    pub fn field(&mut self, name: &str, value: impl Into<Value>) {
        self.registers.entry(self.current.0.clone()).or_default().insert(name.into(), value.into());
    }

    pub fn finish(self) -> (String, Registers) {
        (self.text, self.registers)
    }
}

/// A size in the largest of `units` that divides it. Each is 1,024 of the one before.
pub(super) fn size(bytes: u64, units: &[&str]) -> String {
    let unit = (bytes.trailing_zeros() as usize / 10).min(units.len() - 1);
    format!("{}{}", bytes >> (10 * unit), units[unit])
}
