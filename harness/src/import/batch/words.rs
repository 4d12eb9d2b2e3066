//! The words of a batch file, without its comments.

pub struct Word {
    /// That on which it starts.
    pub line: usize,
    pub text: String,
}

/// Blanks part the words, but for those in a quoted name. A backslash continues a word on the next
/// line, and so does a comma that a blank and a backslash follow.
pub fn words(text: &str) -> Vec<Word> {
    let (mut words, mut continues) = (Vec::<Word>::new(), false);
    for (whole_line, line) in text.lines().zip(1..) {
        let mut is_quoted = false;
        let own_words = whole_line.split(|c: char| {
            is_quoted ^= c == '"';
            c.is_whitespace() && !is_quoted
        });
        for word in own_words.filter(|it| !it.is_empty()).take_while(|it| !it.starts_with('#')) {
            let stem = word.strip_suffix('\\').unwrap_or(word);
            match words.last_mut() {
                last if stem.is_empty() => {
                    continues = last.is_some_and(|last| last.text.ends_with([',', '+']));
                    continue;
                }
                Some(last) if continues && !stem.starts_with("--") => last.text += stem,
                _ => words.push(Word { line, text: stem.to_owned() }),
            }
            continues = stem != word;
        }
    }
    words
}
