//! A report as GitHub-flavoured Markdown.

use super::{Block, Report};

fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for letter in text.chars() {
        let starts_list = escaped.is_empty() && "-+".contains(letter) && text[1..].starts_with(' ');
        if "\\`*_[]<>|~&#!$@".contains(letter) || starts_list {
            escaped.push('\\');
        }
        escaped.push(letter);
    }
    escaped
}

fn row(cells: impl Iterator<Item = String>) -> String {
    format!("| {} |\n", Vec::from_iter(cells).join(" | "))
}

impl Report {
    pub fn markdown(&self) -> String {
        let mut text = format!("### {}\n", escape(&self.title));
        for block in &self.blocks {
            text.push('\n');
            match block {
                Block::Summary(line) => text += &format!("**{}**\n", escape(line)),
                Block::Paragraph(line) => text += &format!("{}\n", escape(line)),
                Block::List(title, lines) => {
                    text += &format!("{title}:\n\n");
                    text.extend(lines.iter().map(|it| format!("- {}\n", escape(it))));
                }
                Block::Table(table) => {
                    let rule = |numeric| if numeric { "---:" } else { "---" };
                    text += &row(table.columns.iter().map(|it| it.0.into()));
                    text += &row(table.columns.iter().map(|it| rule(it.1).into()));
                    text.extend((table.rows.iter()).map(|it| row(it.iter().map(|it| escape(it)))));
                }
            }
        }
        text
    }
}
