//! The paths that users give. A URL is refused, as the system would take `s3://bucket` for a folder named `s3:`.

use std::path::{Path, PathBuf};

use clap::builder::{PathBufValueParser, TypedValueParser};

/// Reads a flag or an argument that is a path.
pub(crate) fn local() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| check(&path).map(|()| path))
}

/// Refuses a path that starts with a scheme and a slash. One slash is enough: tools that tidy paths drop the other.
pub(crate) fn check(path: &Path) -> Result<(), String> {
    let text = path.to_string_lossy();
    let Some((scheme, _)) = text.trim_start().split_once(":/") else { return Ok(()) };
    let is_scheme = scheme.starts_with(|first: char| first.is_ascii_alphabetic())
        && scheme.chars().all(|each| each.is_ascii_alphanumeric() || "+-.:_".contains(each));
    if is_scheme {
        return Err(format!(
            "it is a URL, and only a local path will do; for a folder that is really named \"{scheme}:\", put ./ in front"
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_refused_and_a_path_with_a_colon_is_not() {
        for url in ["s3://b/q", "S3://b", "s3:/b", "file:///q", "git+ssh://h/q", " gs://b", "s3:https://h/b"]
        {
            assert!(check(Path::new(url)).is_err(), "{url}");
        }
        for path in ["./s3://b", "/s3://b", "a/s3://b", "backup-12:30", "12:/q", "q:", "-"] {
            assert_eq!(check(Path::new(path)), Ok(()), "{path}");
        }
    }
}
