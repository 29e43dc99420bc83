//! Ensign's numbers for content types.

use quorlog_proto::ensign::Mime;

const OCTET_STREAM: &str = "application/octet-stream";

/// The first name for a number is the one that is stored.
const NAMES: &[(Mime, &str)] = &[
    (Mime::Unspecified, OCTET_STREAM),
    (Mime::TextPlain, "text/plain"),
    (Mime::TextCsv, "text/csv"),
    (Mime::TextHtml, "text/html"),
    (Mime::TextCalendar, "text/calendar"),
    (Mime::ApplicationJson, "application/json"),
    (Mime::ApplicationJsonLd, "application/ld+json"),
    (Mime::ApplicationJsonLines, "application/jsonlines"),
    (Mime::ApplicationJsonLines, "application/x-ndjson"),
    (Mime::ApplicationUbjson, "application/ubjson"),
    (Mime::ApplicationBson, "application/bson"),
    (Mime::ApplicationXml, "application/xml"),
    (Mime::ApplicationXml, "text/xml"),
    (Mime::ApplicationAtom, "application/atom+xml"),
    (Mime::ApplicationMsgpack, "application/msgpack"),
    (Mime::ApplicationParquet, "application/parquet"),
    (Mime::ApplicationAvro, "application/avro"),
    (Mime::ApplicationProtobuf, "application/protobuf"),
    (Mime::ApplicationProtobuf, "application/x-protobuf"),
    (Mime::ApplicationPdf, "application/pdf"),
    (Mime::ApplicationJavaArchive, "application/java-archive"),
    (Mime::ApplicationPythonPickle, "application/python-pickle"),
    (Mime::UserSpecified0, "user/format-0"),
    (Mime::UserSpecified1, "user/format-1"),
    (Mime::UserSpecified2, "user/format-2"),
    (Mime::UserSpecified3, "user/format-3"),
    (Mime::UserSpecified4, "user/format-4"),
    (Mime::UserSpecified5, "user/format-5"),
    (Mime::UserSpecified6, "user/format-6"),
    (Mime::UserSpecified7, "user/format-7"),
    (Mime::UserSpecified8, "user/format-8"),
    (Mime::UserSpecified9, "user/format-9"),
];

/// A number that has no name stays in the text, so that dedup can tell two of them apart.
pub(super) fn content_type(number: i32) -> String {
    match NAMES.iter().find(|(mime, _)| i32::from(*mime) == number) {
        Some((_, name)) => (*name).to_owned(),
        None => format!("{OCTET_STREAM}; ensign-mime={number}"),
    }
}

/// Clients fail on a number that they do not know, so anything else is an octet stream.
pub(super) fn number(content_type: &str) -> i32 {
    let essence = content_type.split(';').next().unwrap_or_default().trim();
    let known = NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(essence));
    known.map_or(Mime::Unspecified, |(mime, _)| *mime).into()
}
