//! A build's options, as programs write them.
//!
//! As on Intel's driver, double quotes hold a word together and are dropped, and a backslash keeps
//! a quote. Where that driver fails, single quotes and a backslash before a space work too.

use super::super::error::{Result, require};
use super::BAD_OPTIONS;

pub(super) const UNIFORM: &str = "-cl-uniform-work-group-size";
pub(super) const CREATE_LIBRARY: &str = "-create-library";
pub(super) const ENABLE_LINK_OPTIONS: &str = "-enable-link-options";
const VERSION: &str = "-cl-std=";
/// How the linker's options start: the specification's, and those that SYCL gives Intel's compiler.
const LINKER_PREFIXES: [&str; 12] = [
    "-cl-",
    "-ze-",
    "-vc-",
    "-igc_opts",
    "-library-compilation",
    "-ftarget-",
    "-Xfinalizer",
    "-disable-finalizer-msg",
    "-doubleGRF",
    "-no-optimize",
    "-D",
    "-I",
];
const LINKER_WORDS: [&str; 5] = [CREATE_LIBRARY, ENABLE_LINK_OPTIONS, "-g", "-w", "-Werror"];

#[derive(Debug, PartialEq)]
pub(super) enum Macro {
    /// A name, with any parameters, and its definition.
    Define(String, String),
    Undefine(String),
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Options {
    /// In their order.
    pub macros: Vec<Macro>,
    pub folders: Vec<String>,
    /// What follows the last `-cl-std=`.
    pub version: Option<String>,
    /// Each other option with its arguments, as it was written.
    pub others: Vec<String>,
}

impl Options {
    pub fn parse(mut text: &str) -> Result<Self> {
        require!(
            !text.contains(char::REPLACEMENT_CHARACTER),
            BAD_OPTIONS,
            "the options are not UTF-8: {text}"
        );
        let mut options = Self::default();
        while let Some((written, word)) = next_word(&mut text)? {
            let mut argument = |flag: &str| {
                let value = match &word[flag.len()..] {
                    "" => next_word(&mut text)?.map(|it| it.1).unwrap_or_default(),
                    joined => joined.to_owned(),
                };
                require!(!value.is_empty(), BAD_OPTIONS, "{flag} needs an argument");
                Ok(value)
            };
            match word.get(..2) {
                Some("-D") => {
                    let definition = argument("-D")?;
                    let line = definition.split(['\n', '\r']).next().unwrap_or_default();
                    let (name, value) = line.split_once('=').unwrap_or((line, "1"));
                    (options.macros).push(Macro::Define(name.into(), value.into()));
                }
                Some("-U") => options.macros.push(Macro::Undefine(argument("-U")?)),
                Some("-I") => options.folders.push(argument("-I")?),
                _ if word.starts_with(VERSION) => {
                    options.version = Some(word[VERSION.len()..].into());
                }
                _ => match options.others.last_mut() {
                    Some(last) if !written.starts_with('-') => *last += &format!(" {written}"),
                    _ => options.others.push(written.into()),
                },
            }
        }
        Ok(options)
    }

    pub fn has(&self, option: &str) -> bool {
        self.others.iter().any(|it| it == option)
    }

    /// Whether code that is compiled with them can have groups of unequal size. If they name no
    /// version of the language, `default` stands for that.
    pub fn allows_non_uniform(&self, default: bool) -> bool {
        let is_later = |version: &String| !version.starts_with("CL1.");
        self.version.as_ref().map_or(default, is_later) && !self.has(UNIFORM)
    }

    /// What the compiler gets with OpenCL C, whose prelude has the macros.
    pub fn for_source(&self) -> Result<String> {
        let version = self.version.as_deref().unwrap_or("CL1.2");
        require!(
            version.bytes().all(|it| it.is_ascii_graphic()),
            BAD_OPTIONS,
            "{version:?} is no version of OpenCL C"
        );
        let mut words = vec![format!("{VERSION}{version}")];
        for folder in &self.folders {
            require!(
                !folder.contains('"'),
                BAD_OPTIONS,
                "the compiler cannot search {folder:?}, whose name has a quote"
            );
            words.push(format!("-I\"{}\"", folder.replace('\\', "\\\\")));
        }
        // The compiler's own header, which comes before the prelude, declares functions by these.
        for definition in &self.macros {
            if let Macro::Define(name, value) = definition
                && name.starts_with("cl_")
                && is_identifier(name)
                && value == "1"
            {
                words.push(format!("-D{name}"));
            }
        }
        words.extend(self.others.iter().cloned());
        Ok(words.join(" "))
    }

    /// The compiler ignores what it does not know once there is no source, so it is checked here.
    pub fn check_for_link(&self) -> Result<()> {
        for option in &self.others {
            require!(
                LINKER_WORDS.contains(&option.as_str())
                    || LINKER_PREFIXES.iter().any(|it| option.starts_with(it)),
                BAD_OPTIONS,
                "the linker has no option `{option}`"
            );
        }
        require!(
            self.has(CREATE_LIBRARY) || !self.has(ENABLE_LINK_OPTIONS),
            BAD_OPTIONS,
            "{ENABLE_LINK_OPTIONS} needs {CREATE_LIBRARY}"
        );
        Ok(())
    }
}

fn is_identifier(name: &str) -> bool {
    (name.bytes()).all(|it| it.is_ascii_alphanumeric() || it == b'_')
}

/// Takes the first word off `text`, and returns it as written and as meant.
fn next_word<'a>(text: &mut &'a str) -> Result<Option<(&'a str, String)>> {
    let start = text.trim_ascii_start();
    let (mut word, mut rest) = (String::new(), start.chars());
    // The quote that is open, and whether it is a part of the word.
    let mut open: Option<(char, bool)> = None;
    loop {
        let before = rest.as_str();
        let next = before.chars().nth(1);
        match (rest.next(), open) {
            (None, Some((quote, _))) => {
                let why = format_args!("a {quote} is not closed in the option `{start}`");
                return Err(BAD_OPTIONS.because(why));
            }
            (Some('\\'), _) if matches!(next, Some('"' | '\\' | ' ')) => word.extend(rest.next()),
            (Some(c), Some((quote, is_kept))) if c == quote => {
                word.extend(is_kept.then_some(c));
                open = None;
            }
            (Some('"'), None) => open = Some(('"', false)),
            (Some('\''), None) if rest.as_str().contains('\'') => {
                let is_character = next == Some('\\') || before.chars().nth(2) == Some('\'');
                let is_quote = ["", "-D", "-I"].contains(&word.as_str())
                    || word.ends_with('=') && !is_character;
                // Otherwise it starts a character constant after `=`, or is an apostrophe.
                open = (is_quote || word.ends_with('=')).then_some(('\'', !is_quote));
                word.extend((!is_quote).then_some('\''));
            }
            (Some(c), _) if open.is_some() || !c.is_ascii_whitespace() => word.push(c),
            _ => {
                *text = before;
                let written = &start[..start.len() - before.len()];
                return Ok((!written.is_empty()).then_some((written, word)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn definitions_are_read_however_they_are_quoted() {
        let cases = [
            ("-DA", "A", "1"),
            ("-D\tA=", "A", ""),
            (r#"-D A="x  y""#, "A", "x  y"),
            (r#"-D "A=1 + 2""#, "A", "1 + 2"),
            (r#""-DA=1 == 2""#, "A", "1 == 2"),
            ("-D 'A(x)=x + 1'", "A(x)", "x + 1"),
            (r#"-DA=\"s\n\""#, "A", r#""s\n""#),
            (r#"-DA="\"x -Iy\"""#, "A", r#""x -Iy""#),
            (r"-DA=x\ y", "A", "x y"),
            ("-DA=' '", "A", "' '"),
            (r"-DA='\n'", "A", r"'\n'"),
            ("-DA='1 + 2'", "A", "1 + 2"),
            ("-DA=\"1\n#error\"", "A", "1"),
        ];
        for (text, name, value) in cases {
            let expected = Options {
                macros: vec![Macro::Define(name.into(), value.into())],
                ..Options::default()
            };
            assert_eq!(Options::parse(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn the_compiler_gets_one_version_quoted_folders_and_the_rest_as_written() {
        let text = "-cl-std=CL1.1 -I 'a b' -I/o'b -I/o'c\r\n-igc_opts 'A=1, B=2' -Dcl_x -DY \
                    -cl-std=CL3.0 -w";
        assert_eq!(
            Options::parse(text).unwrap().for_source().unwrap(),
            r#"-cl-std=CL3.0 -I"a b" -I"/o'b" -I"/o'c" -Dcl_x -igc_opts 'A=1, B=2' -w"#
        );
        assert_eq!(Options::default().for_source().unwrap(), "-cl-std=CL1.2");
    }

    #[test]
    fn incomplete_options_are_refused() {
        for text in ["-D", "-w -I", "-I\"\"", "-DA=\"x", "-Icaf\u{fffd}"] {
            assert_eq!(Options::parse(text).unwrap_err().cause(), BAD_OPTIONS);
        }
    }
}
