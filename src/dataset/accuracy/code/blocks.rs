//! Finds the parts of a reply that may be Python: its fenced blocks, or else its bare text.

/// What chat templates end a turn with. Some servers leave it in the content.
const END_OF_TURN: [&str; 9] = [
    "<|im_end|>",
    "<|eot_id|>",
    "<|end|>",
    "<|return|>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<｜end▁of▁sentence｜>",
    "<end_of_turn>",
    "</s>",
];
const PYTHON_LABELS: [&str; 5] = ["", "python", "python3", "py", "py3"];
const KEYWORDS: [&str; 14] = [
    "def", "class", "import", "from", "return", "yield", "if", "for", "while", "try", "with", "pass",
    "raise", "match",
];

/// In the order of the reply. A block may end in prose, which only a parser can tell from code.
pub(super) fn find(reply: &str) -> Vec<String> {
    let reply = reply.replace("\r\n", "\n");
    let mut lines = first_turn(&reply).lines();
    let mut blocks = Vec::new();
    let mut unfenced = Vec::new();
    while let Some(line) = lines.next() {
        match Fence::opened_by(line) {
            Some(fence) => blocks.extend(fence.read_python(&mut lines)),
            None => unfenced.push(line),
        }
    }
    let Some(start) = unfenced.iter().position(|line| looks_like_code(line)) else {
        return blocks;
    };
    // A reply that continues the prompt starts with code, whatever fences come later.
    let starts_with_code = reply.lines().find(|line| !line.trim().is_empty()) == Some(unfenced[start]);
    if blocks.is_empty() || starts_with_code {
        blocks.insert(0, unfenced[start..].join("\n"));
    }
    blocks
}

/// A marker with more text after it on its line is taken to be in a string.
fn first_turn(mut reply: &str) -> &str {
    for marker in END_OF_TURN {
        for (at, _) in reply.match_indices(marker) {
            let rest = reply[at + marker.len()..].trim_start_matches(' ');
            if rest.is_empty() || rest.starts_with('\n') || rest.starts_with("<|") {
                reply = &reply[..at];
                break;
            }
        }
    }
    reply
}

fn looks_like_code(line: &str) -> bool {
    let line = line.trim_start();
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let after_word = line.trim_start_matches(is_in_name);
    let word = &line[..line.len() - after_word.len()];
    if KEYWORDS.contains(&word) {
        return true;
    }
    if word.is_empty() {
        return line.starts_with('@') || line.starts_with("\"\"\"") || line.starts_with("'''");
    }
    // An assignment or a call. A sentence would start with a capital.
    let is_capitalised = word.starts_with(|letter: char| letter.is_ascii_uppercase());
    if !is_capitalised && line.contains(['=', '(']) {
        return true;
    }
    let Some((targets, _)) = line.split_once('=') else {
        return false;
    };
    targets.split([',', ':']).all(|target| target.trim().chars().all(is_in_name))
}

struct Fence<'a> {
    marks: &'a str,
    indent: usize,
    label: String,
}

impl<'a> Fence<'a> {
    /// It may follow a sentence on the same line.
    fn opened_by(line: &'a str) -> Option<Self> {
        let start = line.find("```").or_else(|| line.find("~~~"))?;
        let after_marks = line[start..].trim_start_matches(['`', '~']);
        let marks = &line[start..line.len() - after_marks.len()];
        let follows_text = !line[..start].trim().is_empty();
        let is_one_word = after_marks.trim().chars().all(char::is_alphanumeric);
        if after_marks.contains(marks) || (follows_text && (!is_one_word || looks_like_code(line))) {
            return None;
        }
        let label = after_marks.split_whitespace().next().unwrap_or("").to_lowercase();
        Some(Self { marks, indent: indent_of(line), label })
    }

    /// Reads to the closing fence or the end of the reply. `None` if the block is empty or is not Python.
    fn read_python(&self, lines: &mut std::str::Lines<'_>) -> Option<String> {
        let mut block = String::new();
        for line in lines {
            // A fence that is indented further is in a docstring.
            if line.trim_start().starts_with(self.marks) && indent_of(line) < self.indent + 4 {
                break;
            }
            if let Some(code) = line.trim_end().strip_suffix(self.marks)
                && !code.trim().is_empty()
            {
                block += code;
                break;
            }
            block += line;
            block.push('\n');
        }
        let defines_function = block.lines().any(|line| line.starts_with("def "));
        let is_python = PYTHON_LABELS.contains(&self.label.as_str()) || defines_function;
        (is_python && !block.trim().is_empty()).then_some(block)
    }
}

fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start().len()
}
