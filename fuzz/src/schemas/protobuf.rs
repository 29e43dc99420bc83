//! Protobuf files of two messages and an enum, and encodings of the first message.

use super::{Dice, varint};

const TYPES: [&str; 15] = [
    "int32",
    "int64",
    "uint32",
    "uint64",
    "sint32",
    "sint64",
    "bool",
    "E",
    "fixed32",
    "double",
    "string",
    "bytes",
    "M0",
    "M1",
    "google.protobuf.Empty",
];

pub struct File {
    is_proto3: bool,
    values: usize,
    reserved: usize,
    messages: [Vec<Field>; 2],
}

struct Field {
    label: &'static str,
    kind: &'static str,
    name: String,
    number: u64,
}

impl File {
    pub fn new(dice: &mut Dice) -> Self {
        let (is_proto3, values, reserved) = (dice.below(2) == 1, 1 + dice.below(3), 12 - dice.below(12));
        let field = |place: usize, dice: &mut Dice| {
            let (label, kind) =
                (dice.pick(&["optional", "repeated", "required", "oneof", "map"]), dice.pick(&TYPES));
            // A message that requires itself has no encoding.
            let label =
                if label == "required" && (is_proto3 || kind.starts_with('M')) { "optional" } else { label };
            Field {
                label,
                kind,
                name: format!("f{}", place + dice.below(3)),
                number: (1 + place + dice.below(3)) as u64,
            }
        };
        let messages = [(); 2].map(|()| (0..dice.below(5)).map(|place| field(2 * place, dice)).collect());
        Self { is_proto3, values, reserved, messages }
    }

    pub fn text(&self) -> String {
        let mut text = format!("syntax = \"proto{}\";\n", 2 + u8::from(self.is_proto3));
        if self.messages.iter().flatten().any(|field| field.kind.contains('.')) {
            text += "import \"google/protobuf/empty.proto\";\n";
        }
        for (place, fields) in self.messages.iter().enumerate() {
            let (mut plain, mut oneof) = (String::new(), String::new());
            for Field { label, kind, name, number } in fields {
                match *label {
                    "oneof" => oneof += &format!("{kind} {name} = {number}; "),
                    "map" => plain += &format!("map<string, {kind}> {name} = {number}; "),
                    _ => plain += &format!("{label} {kind} {name} = {number}; "),
                }
            }
            if !oneof.is_empty() {
                plain += &format!("oneof o {{ {oneof}}} ");
            }
            text += &format!("message M{place} {{ {plain}reserved {}; }}\n", self.reserved);
        }
        text + &format!("enum E {{ {} }}", ["A = 0;", "B = 1;", "C = 2;"][..self.values].concat())
    }

    pub fn encoding(&self, dice: &mut Dice) -> Vec<u8> {
        self.message(0, dice, 4)
    }

    fn message(&self, place: usize, dice: &mut Dice, depth: usize) -> Vec<u8> {
        let mut out = Vec::new();
        for &Field { label, kind, number, .. } in &self.messages[place] {
            let count = match label {
                "required" => 1,
                _ if depth == 0 => 0,
                "repeated" | "map" => dice.below(3),
                _ => dice.below(2),
            };
            for _ in 0..count {
                if label == "map" {
                    let mut entry = b"\x0a\x01k".to_vec();
                    self.field(2, kind, dice, depth, &mut entry);
                    delimited(number, &entry, &mut out);
                } else {
                    self.field(number, kind, dice, depth, &mut out);
                }
            }
        }
        out
    }

    fn field(&self, number: u64, kind: &str, dice: &mut Dice, depth: usize, out: &mut Vec<u8>) {
        let key = |wire: u8| (number << 3) as u8 | wire;
        match kind {
            "fixed32" => out.extend([key(5), 0, 0, 0, 0]),
            "double" => out.extend([key(1), 0, 0, 0, 0, 0, 0, 0, 0]),
            "string" => delimited(number, "é".as_bytes(), out),
            "bytes" => delimited(number, &[0xff], out),
            "google.protobuf.Empty" => delimited(number, &[], out),
            "M0" | "M1" => delimited(number, &self.message(usize::from(kind == "M1"), dice, depth - 1), out),
            _ => out.extend([key(0), dice.below(self.values.min(2)) as u8]),
        }
    }
}

fn delimited(number: u64, bytes: &[u8], out: &mut Vec<u8>) {
    varint(number << 3 | 2, out);
    varint(bytes.len() as u64, out);
    out.extend(bytes);
}
