use serde_json_path::JsonPath;

use crate::bounded::{Document, Meter};
use crate::filter::path;

#[test]
fn a_path_finds_what_the_library_finds() {
    let text = r#"{"a": [0, 1.0, -2, "a", "b", null, true, false, [1], {"a": 1, "b": 1.0}, {"a": [1], "b": [1.0]},
        {"a": true, "b": false}, {"a": {"b": "é"}, "b": {"b": "é"}}], "b": {"a": [[2, 3], [4]], "é'\"": 5}, "": 6}"#;
    let selectors = [
        ".a",
        ".a",
        ".b",
        ".*",
        "..a",
        "..*",
        "..[0]",
        "[*]",
        "['a']",
        r#" [ "b" ]"#,
        r#"['\u00e9\'"']"#,
        "['']",
        "[0]",
        "[-1]",
        "[-20]",
        "[20]",
        "[1:4]",
        "[:-2]",
        "[::2]",
        "[::-1]",
        "[5:1:-2]",
        "[-20:20:3]",
        "[20:-20:-3]",
        "[ 1 : : ]",
        "[::0]",
        "[-20::-1]",
        ".é",
    ];
    let operands = [
        "@",
        "@.a",
        "@.b",
        "@[0]",
        "@['a'].b",
        "@.c",
        "1",
        "-2e0",
        "-0",
        "'a'",
        "null",
        "true",
        "length(@)",
        "length(@.a)",
        "count(@.*)",
        "value(@.*)",
        "length(value(@[:1]))",
    ];
    let (value, document) =
        (serde_json::from_str(text).unwrap(), Document::parse(text.as_bytes(), 8).unwrap());
    let (mut rng, mut fruitful) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..5000 {
        let mut pick = |options: &[&'static str]| options[rng.usize(..options.len())];
        let [one, other] = [(); 2].map(|()| {
            let compared =
                [pick(&operands), pick(&["==", " != ", "<", "<=", ">", " >= "]), pick(&operands)].concat();
            pick(&["#", "#", "#", "!(#)", "@.a", "! @[*]"]).replace('#', &compared)
        });
        let test = pick(&["", "", "[?#1]", "[?#1]", "..[? #1 ]", "[?#1 && #2]", "[?(#1)||#2]"])
            .replace("#1", &one)
            .replace("#2", &other);
        let [first, last] = [".a", ""].map(|usual| {
            let any = pick(&selectors);
            pick(&[usual, any])
        });
        let text = ["$", first, &test, last].concat();
        let theirs = JsonPath::parse(&text)
            .ok()
            .map(|path| path.query(&value).iter().map(ToString::to_string).collect::<Vec<_>>());
        let ours = match path::compile(&text) {
            Err(problem) if problem.contains("more than") => continue,
            compiled => compiled.ok().map(|path| {
                let mut found = Vec::new();
                let mut note = |node: crate::bounded::Node| node.write(found.push_mut(String::new()));
                path.visit(document.root(), &Meter::new(usize::MAX), &mut note).unwrap();
                found
            }),
        };
        assert_eq!(ours, theirs, "{text}");
        fruitful += usize::from(ours.is_some_and(|found| !found.is_empty()));
    }
    assert!(fruitful > 1000, "{fruitful}");
}
